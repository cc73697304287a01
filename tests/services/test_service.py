import urllib.error
import uuid

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from support.entries import KEY, draft_of
from support.servers import Minio, Redis, cache_service
from warmstart_agent.errors import CacheError
from warmstart_agent.store.address import open_store

pytestmark = pytest.mark.usefixtures("quick_packing")


def publish(service, folder):
    namespace = uuid.uuid4().hex
    store = open_store(service.url, namespace)
    draft = draft_of(folder / namespace, {"inductor/k.so": b"kernel"}, namespace=namespace)
    draft.publish(store, 60)
    return store, draft.manifest


def metric(service, name, **labels):
    families = text_string_to_metric_families(service.get("/metrics"))
    samples = (sample for family in families for sample in family.samples)
    return next(
        s.value for s in samples if (s.name, s.labels) == (f"warmstart_cache_{name}", labels)
    )


def lookups(service):
    return [metric(service, "lookups_total", result=result) for result in ("index", "store")]


def test_the_bucket_has_the_same_layout_as_a_folder(service, minio, tmp_path):
    _, manifest = publish(service, tmp_path)
    root = f"some/prefix/v1/{manifest.namespace}/"
    listed = minio.client.list_objects_v2(Bucket="cache", Prefix=root)["Contents"]
    assert [item["Key"].removeprefix(root) for item in listed] == [
        f"entries/{manifest.id}/blobs/{manifest.blobs[0].sha256}",
        f"entries/{manifest.id}/manifest.json",
        f"keys/{KEY.digest}",
    ]


def test_redis_answers_look_ups_and_is_refilled_from_the_bucket(service, redis_server, tmp_path):
    store, manifest = publish(service, tmp_path)
    from_index, from_store = lookups(service)
    assert store.lookup(KEY.digest) == manifest
    assert lookups(service) == [from_index + 1, from_store]
    redis.Redis("127.0.0.1", redis_server.port, password=Redis.PASSWORD).flushall()
    assert store.lookup(KEY.digest) == store.lookup(KEY.digest) == manifest
    assert lookups(service) == [from_index + 2, from_store + 1]


def test_with_redis_down_everything_still_works(minio, tmp_path):
    with cache_service(tmp_path, minio, Redis(tmp_path)) as service:
        store, manifest = publish(service, tmp_path)
        assert store.lookup(KEY.digest) == manifest
        assert service.get("/readyz") == "ok\n"
        assert metric(service, "errors_total", backend="index") > 0


def test_with_s3_down_the_service_is_alive_but_not_ready_and_says_why(tmp_path):
    with cache_service(tmp_path, Minio(tmp_path)) as service:
        assert service.get("/healthz") == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="503"):
            service.get("/readyz")
        with pytest.raises(CacheError, match="cannot use the S3 bucket cache") as refusal:
            open_store(service.url, "default").lookup(KEY.digest)
        assert refusal.value.reason == "CacheUnavailable"


def test_with_no_options_it_serves_the_agents_default_folder(tmp_path):
    with cache_service(tmp_path) as service:
        _, manifest = publish(service, tmp_path)
    folder = open_store(str(tmp_path / "warmstart/store"), manifest.namespace)
    assert folder.lookup(KEY.digest) == manifest


def test_a_manifest_is_accepted_only_in_its_own_namespace(service, tmp_path):
    _, manifest = publish(service, tmp_path)
    with pytest.raises(CacheError, match="another namespace"):
        open_store(service.url, "other").commit(manifest)


def test_names_that_are_not_ours_never_reach_the_store(service):
    with pytest.raises(urllib.error.HTTPError, match="422"):
        service.get(f"/v1/namespaces/%2E%2E/keys/{KEY.digest}")
