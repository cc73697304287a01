"""Weights in MinIO, behind the service."""

import re
import time
import uuid
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from devkit.local import wait_for
from devkit.servers import BUCKET, CacheService, Minio
from support.entries import admin_of, published, refusal_of
from support.faults import Faulty
from support.weights import MODEL, SHARDS, digests, push, repository, serve, shards_read, using
from warmstart_agent.engine.hub_models import HubModel
from warmstart_agent.weights.hub import Hub
from warmstart_agent.weights.lookup import find
from warmstart_agent.weights.sources import Chunk, Sources
from warmstart_core.admin import Policy
from warmstart_core.admin.admins import ServiceAdmin
from warmstart_core.store import BlobUrls
from warmstart_core.store.address import locate, open_store
from warmstart_core.store.folder import Folder
from warmstart_core.store.service import ServiceStore
from warmstart_server.backends.s3 import S3Bucket


def use(agent, service, namespace=None):
    namespace = namespace or uuid.uuid4().hex
    agent.variables |= {"WARMSTART_CACHE": service.url, "WARMSTART_NAMESPACE": namespace}
    return open_store(service.url, namespace)


def last_chunk(store):
    entry = find(store, HubModel(MODEL))
    return entry, next(file for file in entry.files if file.name == SHARDS[1]).chunks[-1]


def test_a_pod_reads_a_bucket_with_a_private_ca_itself_and_is_counted(agent, hub, files, tmp_path):
    with Minio(tmp_path / "s3", tls=True) as s3, CacheService(tmp_path / "service", s3) as service:
        use(agent, service)
        push(agent)
        hub.status = 429
        weights = serve(agent, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
        assert shards_read(agent.log) == digests(files)
        assert service.metric("blob_bytes_total", direction="sent") == 0
        counted = wait_for(
            "the report", lambda: service.metric("start_weights_bytes_total", source="cache"), 10
        )
        assert weights["bytes_from"] == {"cache": counted}


def test_where_pods_cannot_reach_the_bucket_the_service_sends_them(agent, hub, files, service):
    use(agent, service)
    push(agent)
    hub.status, before = 503, service.metric("blob_bytes_total", direction="sent")
    with Faulty(service) as proxy:  # which the bucket's URLs go through, and the service's do not
        proxy.fault = "refuse"
        weights = serve(agent, http_proxy=proxy.url, no_proxy="")
    sent = service.metric("blob_bytes_total", direction="sent") - before
    assert (weights["bytes_from"], shards_read(agent.log)) == ({"cache": sent}, digests(files))
    assert weights["through_service"] == sent


@pytest.mark.parametrize("fault", ["trickle", "cut", pytest.param("stall", marks=pytest.mark.full)])
def test_a_shard_loads_while_the_next_is_stuck_which_then_comes_from_the_hub(
    agent, hub, files, minio, tmp_path, fault
):
    with (
        CacheService(tmp_path / "service", minio, None, "--weights-via-service") as service,
        Faulty(service) as proxy,
    ):
        store = use(agent, proxy)
        push(agent)
        entry, chunk = last_chunk(store)
        proxy.fault, proxy.blobs, hub.status = fault, [chunk], 429
        with agent.running(model=MODEL, WARMSTART_TRANSFER_TIMEOUT="60"):
            wait_for("the first shard", lambda: shards_read(agent.log), 30)
            agent.wait_for("did not come from the cache")
            assert list(shards_read(agent.log)) == SHARDS[:1]
            hub.status = 0
            agent.wait_for("ready in")
    (size,) = (blob.size for blob in entry.blobs if blob.sha256 == chunk)
    assert agent.report["weights"][0]["bytes_from"]["hub"] == size
    assert agent.report["phases"]["download"] > 0
    assert shards_read(agent.log) == digests(files)


def test_a_url_that_has_died_is_asked_for_again(agent, hub, service):
    class Forgetful(ServiceStore):
        def blob_urls(self, entry_id, digests, afresh):
            urls = super().blob_urls(entry_id, digests, afresh).urls
            dead = {one: re.sub("Signature=....", "Signature=0000", urls[one]) for one in urls}
            return BlobUrls(urls if afresh else dead)

    store = use(agent, service)
    push(agent)
    entry, before = (
        find(store, HubModel(MODEL)),
        service.metric("blob_bytes_total", direction="sent"),
    )
    blob, forgetful = entry.blobs[0], Forgetful(locate(service.url), entry.namespace)
    sources = Sources(forgetful, entry, Hub(), 0)
    assert sources.read(Chunk("config.json", 0, blob.size, blob.sha256)) == (b"{}", "cache")
    assert service.metric("blob_bytes_total", direction="sent") == before


def test_two_pushes_at_once_read_the_hub_once(agent, hub, files, service):
    use(agent, service)
    with ThreadPoolExecutor() as pool:
        list(pool.map(push, [agent, agent]))
    assert hub.sent[SHARDS[1]] == (files / SHARDS[1]).stat().st_size + 8


def test_a_new_commit_is_whole_even_if_the_last_has_lost_a_chunk(agent, hub, service, minio):
    store = use(agent, service)
    push(agent)
    hub.publish(MODEL, repository(agent.folder / "second", last_seed=3))
    before = service.metric("blob_bytes_total", direction="received")
    push(agent)
    sent = service.metric("blob_bytes_total", direction="received") - before
    assert sent == (agent.folder / "second" / SHARDS[1]).stat().st_size
    for entry in admin_of(service.url).entries(agent.variables["WARMSTART_NAMESPACE"]):
        for blob in store.manifest(entry.id).blobs[:1]:
            name = f"some/prefix/v1/{entry.namespace}/entries/{entry.id}/blobs/{blob.sha256}"
            minio.client.delete_object(Bucket=BUCKET, Key=name)
    hub.publish(MODEL, third := repository(agent.folder / "third", last_seed=4))
    assert "cannot build on what the cache has" in push(agent)
    assert serve(agent)["bytes_from"].keys() == {"cache"}
    assert shards_read(agent.log) == digests(third)


@pytest.mark.usefixtures("quick_packing")
def test_weights_have_their_own_budget_and_pins(agent, hub, tmp_path):
    limits = "--max-size=1M", "--weights-max-size=20M"
    with CacheService(tmp_path / "service", None, None, *limits) as service:
        store, admin, holder = use(agent, service, "team"), admin_of(service.url), "a" * 32
        published(store, tmp_path, "team")
        push(agent, f"--holder={holder}")
        hub.publish(MODEL, repository(tmp_path / "second", last_seed=3))
        hub.sent.clear()
        assert "past --weights-namespace-quota" in agent.ask("weights", "push", MODEL).stderr
        assert SHARDS[1] not in hub.sent

        def kept(**limits):
            admin.collect(Policy(grace=0, **limits), False)
            return sorted(entry.holds for entry in admin.entries(None))

        locate(service.url).call("PUT", "pins", {"team": [holder]}, 5)
        assert kept(weights_max_size=1) == ["compiled", "revision", "weights"]
        assert service.metric("stored_weights_bytes") > 16e6
        locate(service.url).call("PUT", "pins", {}, 5)
        assert kept() == ["compiled", "revision", "weights"]
        assert kept(weights_max_size=1) == ["compiled"]


def test_weights_never_leave_their_namespace_even_if_that_is_shared(agent, hub, minio, tmp_path):
    for name in ("ci", "dev"):
        (tmp_path / name).write_text(name * 16)
    (tmp_path / "tokens").write_text(f"{'ci' * 16} write ci\n{'dev' * 16} write dev\n")
    options = f"--tokens={tmp_path}/tokens", "--shared-namespaces=ci"
    with CacheService(tmp_path / "service", minio, None, *options) as service:
        use(agent, service, "ci")
        push(agent, f"--token-file={tmp_path / 'ci'}")
        owner, other = (locate(service.url, tmp_path / name) for name in ("ci", "dev"))
        entry, chunk = last_chunk(ServiceStore(owner, "ci"))

        def read_blob(store):
            with store.open_blob(entry.id, chunk) as content:
                return content.read()

        for store in (ServiceStore(other, "dev"), ServiceStore(other, "ci")):
            refusal_of(store.lookup, entry.launch_key)
            refusal_of(store.nearest, entry.inputs)
            refusal_of(store.manifest, entry.id)
            refusal_of(read_blob, store)
        refusal_of(ServiceStore(other, "ci").blob_urls, entry.id, [chunk], False)
        (url,) = ServiceStore(other, "dev").blob_urls(entry.id, [chunk], False).urls.values()
        assert "/v1/dev/" in url
        assert [len(ServiceAdmin(who).entries("ci")) for who in (owner, other)] == [2, 0]


def test_a_service_that_is_down_leaves_the_weights_to_vllm(agent, hub, service):
    with Faulty(service) as proxy:
        use(agent, proxy)
        proxy.fault = "refuse"
        assert "cannot use the cache service" in serve(agent)["message"]
    assert f"stand-in: {MODEL} from the hub" in agent.log


def test_a_slow_source_gives_way_to_the_hub_unless_that_is_down(agent, hub, files, monkeypatch):
    monkeypatch.setattr("warmstart_agent.weights.sources._STALL_SECONDS", 0.3)
    for name, value in using(hub).items():
        monkeypatch.setenv(name, value)
    push(agent)
    store = open_store(Folder(agent.store), "default")
    entry, stock = find(store, HubModel(MODEL)), store.open_blob

    @contextmanager
    def slowly(*which):
        with stock(*which) as content:
            yield SimpleNamespace(read=lambda _: time.sleep(0.05) or content.read(5000))

    store.open_blob = slowly
    for status, source in ((0, "hub"), (503, "cache")):
        hub.status, sources = status, Sources(store, entry, Hub(), 5)
        assert sources.read(sources.chunks[SHARDS[0]][-1])[1] == source


@pytest.mark.parametrize("style", ["auto", "virtual", "path"])
def test_a_presigned_url_names_the_regions_host(style):
    given = {"s3_region": "eu-south-2", "s3_addressing": style}
    unset = dict.fromkeys(("s3_endpoint", "s3_ca_file", "s3_encryption", "s3_kms_key"))
    url = S3Bucket("my-bucket", "store", Namespace(**given, **unset)).presign("chunk", 900)
    assert "s3.eu-south-2.amazonaws.com/" in url
