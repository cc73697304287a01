"""One suite for every kind of store."""

import io
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from devkit.servers import BUCKET, CacheService, Redis, SeaweedFS
from support.entries import (
    KEY,
    admin_of,
    draft_of,
    empty_workspace,
    files_in,
    published,
    refusal_of,
)
from warmstart_agent.transfer.restore import restore
from warmstart_core.admin import Policy
from warmstart_core.formats.manifest import Graph
from warmstart_core.store.address import open_store
from warmstart_core.util.errors import CacheError
from warmstart_server.backends.s3 import S3Bucket
from warmstart_server.options import parse

pytestmark = pytest.mark.usefixtures("quick_packing")


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    with SeaweedFS(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(
    scope="module", params=["folder", "service-on-a-folder", "minio-redis", "seaweedfs-valkey"]
)
def address(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    if request.param == "folder":
        yield str(folder)
    elif request.param == "service-on-a-folder":
        with CacheService(folder) as service:
            yield service.url
    elif request.param == "minio-redis":
        yield request.getfixturevalue("service").url
    else:
        with (
            Redis(folder / "valkey", program="valkey-server") as valkey,
            CacheService(folder, request.getfixturevalue("seaweedfs"), valkey) as service,
        ):
            yield service.url
            assert service.metric("lookups_total", result="index") > 0


@pytest.fixture
def admin(address):
    return admin_of(address)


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
    return refusal_of(step).reason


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


def test_of_twenty_publishers_of_one_key_one_whole_entry_wins(store, draft, tmp_path):
    contents = [os.urandom(100_000) for _ in range(20)]
    drafts = list(map(draft, contents))
    with ThreadPoolExecutor(20) as pods:
        list(pods.map(lambda one: one.publish(store, 120), drafts))
    workspace = empty_workspace(tmp_path / "new")
    winner = restore(store, KEY.digest, workspace, 60).entry
    expected = contents[[one.manifest for one in drafts].index(winner)]
    assert files_in(workspace) == {"inductor/k.so": expected}


def test_a_graph_is_found_by_its_signature_in_its_namespace_while_its_entry_is_current(
    address, store, admin, namespace, draft
):
    def publish_with(signature):
        one = draft()
        graphs = [Graph("backbone", "model", 0, signature, "blob")]
        replace(one, manifest=replace(one.manifest, graphs=graphs)).publish(store, 60)
        return one.manifest.id

    first, second = "1" * 64, "2" * 64
    entry_id = publish_with(first)
    assert store.find(first).id == entry_id
    assert reason_of(lambda: store.find(second)) == "NoEntry"
    assert reason_of(lambda: open_store(address, "other").find(first)) == "NoEntry"
    entry_id = publish_with(second)
    assert reason_of(lambda: store.find(first)) == "NoEntry"
    store.quarantine(entry_id, "bad")
    assert reason_of(lambda: store.find(second)) == "NoEntry"


def test_entries_are_listed_and_removed(store, admin, namespace, draft):
    old, new, half = draft(), draft(), draft()
    old.publish(store, 60)
    new.publish(store, 60)
    (blob,) = half.manifest.blobs
    with (half.blob_dir / blob.sha256).open("rb") as content:
        store.put_blob(half.manifest.id, blob.sha256, content, blob.size)
    ids = [one.manifest.id for one in (old, new, half)]
    states = {entry.id: entry.state for entry in admin.entries(namespace)}
    assert states == dict(zip(ids, ["superseded", "current", "incomplete"], strict=True))
    admin.remove(namespace, ids[0])
    assert store.lookup(KEY.digest) == new.manifest
    for entry_id in ids[1:]:
        admin.remove(namespace, entry_id)
    assert admin.entries(namespace) == []
    assert reason_of(lambda: store.lookup(KEY.digest)) == "NoEntry"
    assert reason_of(lambda: admin.remove(namespace, ids[0])) == "NoEntry"


def test_retention_removes_the_idle_and_keeps_the_used(store, admin, namespace, tmp_path):
    idle, used = (published(store, tmp_path, namespace, model) for model in "ab")
    time.sleep(2.5)
    store.lookup(used.launch_key)
    done = admin.collect(Policy(max_age=1, grace=2), dry_run=False)
    assert [one.id for one in done.removed if one.namespace == namespace] == [idle.id]
    assert reason_of(lambda: store.lookup(idle.launch_key)) == "NoEntry"
    assert store.lookup(used.launch_key) == used


@pytest.mark.parametrize("kind", ["minio", "seaweedfs"])
def test_s3_lists_past_one_page_and_sweeps_only_its_own_abandoned_uploads(request, kind):
    server, prefix = request.getfixturevalue(kind), uuid.uuid4().hex
    bucket = S3Bucket(BUCKET, prefix, parse([f"--s3-endpoint={server.url}"]))
    names = {f"v1/n/{number}" for number in range(1010)}
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(lambda name: bucket.put(name, io.BytesIO(b"x")), names))
    assert {(one.name, one.size) for one in bucket.list("v1/")} == {(name, 1) for name in names}

    def unfinished():
        uploads = server.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", ())
        return {upload["Key"] for upload in uploads} & keys

    keys = {f"{prefix}/v1/n/big", f"{prefix}-of-others/v1/n/big"}
    for key in keys:
        upload = server.client.create_multipart_upload(Bucket=BUCKET, Key=key)["UploadId"]
        server.client.upload_part(Bucket=BUCKET, Key=key, UploadId=upload, PartNumber=1, Body=b"x")
    bucket.sweep("v1/", time.time() - 600)
    assert unfinished() == keys
    bucket.sweep("v1/", time.time() + 1)
    assert unfinished() == {f"{prefix}-of-others/v1/n/big"}
