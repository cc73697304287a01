"""One suite for every kind of store."""

import io
import os
import uuid
from dataclasses import replace

import pytest

from support.entries import KEY, draft_of, empty_workspace, files_in
from support.servers import cache_service
from warmstart_agent.errors import CacheError
from warmstart_agent.restore import restore
from warmstart_agent.store.address import open_store

pytestmark = pytest.mark.usefixtures("quick_packing")


@pytest.fixture(scope="module", params=["folder", "service-on-a-folder", "service-on-s3-and-redis"])
def address(request, tmp_path_factory):
    if request.param == "folder":
        yield str(tmp_path_factory.mktemp("store"))
    elif request.param == "service-on-a-folder":
        with cache_service(tmp_path_factory.mktemp("service")) as service:
            yield service.url
    else:
        yield request.getfixturevalue("service").url


@pytest.fixture
def namespace():
    return uuid.uuid4().hex


@pytest.fixture
def store(address, namespace):
    return open_store(address, namespace)


@pytest.fixture
def draft(tmp_path, namespace):
    return lambda content=b"kernel": draft_of(
        tmp_path / uuid.uuid4().hex, {"inductor/k.so": content}, namespace=namespace
    )


def reason_of(step):
    with pytest.raises(CacheError) as refusal:
        step()
    return refusal.value.reason


@pytest.mark.parametrize("size", [0, 20_000_000], ids=["empty", "multipart"])
def test_what_is_published_is_restored(store, draft, tmp_path, size):
    content = os.urandom(size)
    draft(content).publish(store, 60)
    workspace = empty_workspace(tmp_path / "new")
    assert restore(store, KEY.digest, workspace, 60).miss is None
    assert files_in(workspace) == {"inductor/k.so": content}


def test_a_namespace_sees_only_its_own_entries(address, store, draft):
    draft().publish(store, 60)
    assert reason_of(lambda: open_store(address, "other").lookup(KEY.digest)) == "NoEntry"


def test_the_newest_entry_wins_and_the_older_stays_whole(store, draft):
    old, new = draft(b"old"), draft(b"new")
    old.publish(store, 60)
    assert store.lookup(KEY.digest) == old.manifest
    new.publish(store, 60)
    assert store.lookup(KEY.digest) == new.manifest
    with store.open_blob(old.manifest.id, old.manifest.blobs[0].sha256) as content:
        assert len(content.read(1000)) == old.manifest.blobs[0].size


def test_an_entry_without_its_blobs_is_never_visible(store, draft):
    assert reason_of(lambda: store.commit(draft().manifest)) == "CorruptEntry"
    assert reason_of(lambda: store.lookup(KEY.digest)) == "NoEntry"


def test_a_manifest_cannot_change(store, draft):
    published = draft()
    published.publish(store, 60)
    assert reason_of(lambda: store.commit(replace(published.manifest, checks=[]))) == "CorruptEntry"
    assert store.lookup(KEY.digest) == published.manifest


def test_a_quarantined_entry_is_hidden_until_another_is_published(store, draft):
    bad, good = draft(), draft()
    bad.publish(store, 60)
    store.quarantine(bad.manifest.id, "it crashed")
    with pytest.raises(CacheError, match="quarantined: it crashed"):
        store.lookup(KEY.digest)
    good.publish(store, 60)
    assert store.lookup(KEY.digest) == good.manifest


@pytest.mark.parametrize("size", [5, 20_000_000], ids=["small", "multipart"])
def test_the_service_keeps_no_blob_with_the_wrong_digest(service, size):
    store, entry, sha256 = open_store(service.url, "default"), uuid.uuid4().hex, "0" * 64
    body = io.BytesIO(bytes(size))
    assert reason_of(lambda: store.put_blob(entry, sha256, body, size)) == "CorruptEntry"
    assert reason_of(lambda: store.open_blob(entry, sha256).__enter__()) == "CorruptEntry"
