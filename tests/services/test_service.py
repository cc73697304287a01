"""The service's back ends and limits."""

import io
import os
import socket
import subprocess
import urllib.error
import uuid
from contextlib import ExitStack
from dataclasses import replace

import pytest

from devkit.local import wait_for
from devkit.servers import BUCKET, REDIS_PASSWORD, CacheService, Minio, Redis, Server
from support.entries import KEY, published, refusal_of
from support.paths import WARMSTART
from warmstart_core.formats.manifest import MAX_MANIFEST_BYTES, Graph
from warmstart_core.store.address import locate, open_store
from warmstart_server.backends.s3 import S3Bucket
from warmstart_server.options import parse

pytestmark = pytest.mark.usefixtures("quick_packing")

ENTRY, DIGEST = "0" * 32, "0" * 64


def publish(service, folder):
    namespace = uuid.uuid4().hex
    store = open_store(service.url, namespace)
    return store, published(store, folder, namespace)


def lookups(service):
    return [service.metric("lookups_total", result=result) for result in ("index", "store")]


def test_the_bucket_has_the_same_layout_as_a_folder(service, minio, tmp_path):
    _, manifest = publish(service, tmp_path)
    root = f"some/prefix/v1/{manifest.namespace}/"
    listed = minio.client.list_objects_v2(Bucket=BUCKET, Prefix=root)["Contents"]
    assert [item["Key"].removeprefix(root) for item in listed] == [
        f"entries/{manifest.id}/blobs/{manifest.blobs[0].sha256}",
        f"entries/{manifest.id}/manifest.json",
        f"entries/{manifest.id}/signature",
        f"keys/{KEY.digest}",
    ]


def test_redis_answers_look_ups_and_is_refilled_from_the_bucket(service, redis_server, tmp_path):
    store, manifest = publish(service, tmp_path)
    from_index, from_store = lookups(service)
    assert store.lookup(KEY.digest) == manifest
    assert lookups(service) == [from_index + 1, from_store]
    redis_server.client().flushall()
    assert store.lookup(KEY.digest) == store.lookup(KEY.digest) == manifest
    assert lookups(service) == [from_index + 2, from_store + 1]


def test_redis_finds_a_graph_by_its_signature_and_is_refilled(
    service, minio, redis_server, tmp_path
):
    store, entry = publish(service, tmp_path)
    graphs = [Graph("backbone", "model", 0, DIGEST, "blob")]
    store.commit(entry := replace(entry, id=uuid.uuid4().hex, graphs=graphs, blobs=[]))
    redis_server.client().flushall()
    assert store.find(DIGEST) == entry
    minio.client.delete_object(
        Bucket=BUCKET, Key=f"some/prefix/v1/{entry.namespace}/graphs/{DIGEST}"
    )
    assert store.find(DIGEST) == entry


def test_with_s3_down_the_service_is_alive_but_not_ready(tmp_path):
    with CacheService(tmp_path, Minio(tmp_path)) as service:
        assert service.get("/healthz") == "ok\n"
        with pytest.raises(urllib.error.HTTPError, match="503"):
            service.get("/readyz")


def test_with_no_options_it_serves_the_agents_default_folder(tmp_path):
    with CacheService(tmp_path) as service:
        _, manifest = publish(service, tmp_path)
    folder = open_store(str(tmp_path / "warmstart/store"), manifest.namespace)
    assert folder.lookup(KEY.digest) == manifest


def test_replicas_see_each_others_publishes_quarantines_and_removals(minio, redis_server, tmp_path):
    with (
        CacheService(tmp_path, minio, redis_server) as one,
        CacheService(tmp_path, minio, redis_server) as two,  # the same home, so the same key
    ):
        first, old = publish(one, tmp_path)
        second = open_store(two.url, old.namespace)
        assert second.lookup(KEY.digest) == old
        new = published(second, tmp_path, old.namespace)
        assert first.lookup(KEY.digest) == new
        second.quarantine(new.id, "bad")
        assert refusal_of(first.lookup, KEY.digest).reason == "Quarantined"
        newest = published(first, tmp_path, old.namespace)
        locate(two.url).call("DELETE", f"namespaces/{old.namespace}/entries/{newest.id}", None, 30)
        assert refusal_of(first.lookup, KEY.digest).reason == "NoEntry"


def test_s3_and_redis_over_tls_with_encryption_and_a_profile(tmp_path):
    secured = {"MINIO_KMS_SECRET_KEY": "ours:" + "A" * 43 + "="}
    profile = tmp_path / "credentials"
    profile.write_text("[p]\naws_access_key_id = testkey\naws_secret_access_key = testsecret\n")
    chain = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "AWS_PROFILE": "p"}
    chain["AWS_SHARED_CREDENTIALS_FILE"] = str(profile)
    options = ["--s3-addressing=path", "--s3-encryption=aws:kms", "--s3-kms-key=ours"]
    with (
        Minio(tmp_path / "s3", tls=True, variables=secured) as minio,
        Redis(tmp_path / "redis", tls=True) as index,
        CacheService(tmp_path, minio, index, *options, variables=chain) as service,
    ):
        store, manifest = publish(service, tmp_path)
        assert (store.lookup(KEY.digest), lookups(service)) == (manifest, [1, 0])
        for item in minio.client.list_objects_v2(Bucket=BUCKET, Prefix="some/")["Contents"]:
            head = minio.client.head_object(Bucket=BUCKET, Key=item["Key"])
            assert (head["ServerSideEncryption"], head["SSEKMSKeyId"][-4:]) == ("aws:kms", "ours")


@pytest.mark.parametrize(
    ("style", "url"), [("path", "s3.example/ours/p/name"), ("virtual", "ours.s3.example/p/name")]
)
def test_the_region_and_the_addressing_style_shape_the_request(style, url):
    def instead_of_sending(request, **_):
        raise OSError(f"{request.url} {request.headers['Authorization']}")

    options = ["--s3-endpoint=https://s3.example", "--s3-region=eu-west-1"]
    bucket = S3Bucket("ours", "p", parse([*options, f"--s3-addressing={style}"]))
    bucket._reader.meta.events.register("before-send", instead_of_sending)
    with pytest.raises(OSError, match=f"https://{url} .*/eu-west-1/s3/"):
        bucket.size("name")


def test_sentinel_leads_to_the_new_master_after_a_failover(minio, tmp_path):
    with ExitStack() as stack:
        master = stack.enter_context(Redis(tmp_path / "a", "--repl-diskless-sync-delay", 0))
        following = ["--replicaof", "127.0.0.1", master.port, "--masterauth", REDIS_PASSWORD]
        replica = stack.enter_context(Redis(tmp_path / "b", *following))
        wait_for("the replica", lambda: replica.client().role()[3] == b"connected", 30)
        (tmp_path / "sentinel.conf").write_text(
            f"sentinel monitor m 127.0.0.1 {master.port} 1\nsentinel auth-pass m {REDIS_PASSWORD}\n"
            "sentinel down-after-milliseconds m 300\nsentinel failover-timeout m 2000\n"
            "requirepass its-own\nbind 127.0.0.1\n"
        )
        command = ["redis-sentinel", tmp_path / "sentinel.conf", "--port", "{port}"]
        sentinel = stack.enter_context(Server(tmp_path / "s", command))
        address = f"--redis=redis+sentinel://127.0.0.1:1,127.0.0.1:{sentinel.port}/m"
        password = {"WARMSTART_REDIS_SENTINEL_PASSWORD": "its-own"}
        service = stack.enter_context(
            CacheService(tmp_path, minio, None, address, variables=password)
        )
        store, manifest = publish(service, tmp_path)
        assert (store.lookup(KEY.digest), lookups(service)) == (manifest, [1, 0])
        master.process.kill()

        def index_answers_again():
            assert store.lookup(KEY.digest) == manifest
            return lookups(service)[0] > 1

        wait_for("the failover", index_answers_again, 60, 0.3)


def test_a_manifest_is_accepted_only_in_its_own_namespace(service, tmp_path):
    _, manifest = publish(service, tmp_path)
    assert "another namespace" in str(refusal_of(open_store(service.url, "other").commit, manifest))


def test_names_that_are_not_ours_never_reach_the_store(service):
    with pytest.raises(urllib.error.HTTPError, match="422"):
        service.get(f"/v1/namespaces/%2E%2E/keys/{KEY.digest}")


def test_past_a_limit_the_refusal_names_it_and_comes_before_the_upload(tmp_path):
    class Unread:
        def read(self, size):
            raise AssertionError("the upload began")

    with CacheService(tmp_path, None, None, "--max-blob-size=1Mi", "--max-uploads=1") as service:
        store, client = open_store(service.url, "default"), locate(service.url)
        entry = f"namespaces/default/entries/{ENTRY}"
        refusals = [
            refusal_of(store.put_blob, ENTRY, DIGEST, Unread(), (1 << 20) + 1),
            refusal_of(client.put, f"{entry}/manifest", Unread(), MAX_MANIFEST_BYTES + 1),
        ]
        with socket.create_connection(("127.0.0.1", service.port)) as slow:
            head = f"PUT /v1/{entry}/blobs/{DIGEST} HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n"
            slow.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert slow.recv(100).startswith(b"HTTP/1.1 100")
            refusals.append(refusal_of(store.put_blob, ENTRY, DIGEST, Unread(), 1))
        assert {refusal.reason for refusal in refusals} == {"LimitExceeded"}
        for refusal, limit in zip(
            refusals, ["--max-blob-size", "8 MiB", "--max-uploads"], strict=True
        ):
            assert limit in str(refusal)
        assert service.metric("refused_requests_total", reason="LimitExceeded") == 3

        def has_room_again():
            refusal = refusal_of(store.put_blob, ENTRY, DIGEST, io.BytesIO(b"x"), 1)
            return refusal.reason == "CorruptEntry"

        assert wait_for("the upload's place", has_room_again, 10)


def test_the_local_copy_is_shared_bounded_and_never_a_damaged_one(minio, tmp_path):
    def read(manifest):
        with store.open_blob(manifest.id, manifest.blobs[0].sha256) as content:
            return content.read()

    def overwrite(manifest, data):
        key = f"some/prefix/v1/copies/entries/{manifest.id}/blobs/{manifest.blobs[0].sha256}"
        minio.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    with CacheService(tmp_path, minio, None, "--blob-cache-size=1M") as service:
        store = open_store(service.url, "copies")
        first, second, large = (
            published(store, tmp_path, "copies", content=os.urandom(size))
            for size in (600_000, 600_000, 2_000_000)
        )
        whole = read(first)
        overwrite(first, b"damaged")
        assert (len(read(large)), read(first)) == (large.size, whole)
        assert (len(read(second)), read(first)) == (second.size, b"damaged")
        overwrite(first, whole)
        assert wait_for("the mended blob", lambda: read(first) == whole, 10)


def test_retention_runs_by_itself(tmp_path):
    options = ["--max-age=1s", "--grace=1s", "--gc-interval=0.5s"]
    with CacheService(tmp_path, None, None, *options) as service:
        store, _ = publish(service, tmp_path)
        wait_for("an eviction", lambda: service.metric("evictions_total", why="age") == 1, 30)
        assert refusal_of(store.lookup, KEY.digest).reason == "NoEntry"
        assert service.metric("stored_bytes") == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--host=*"], "--allow-anonymous"),
        (["--host=0.0.0.0"], "--allow-anonymous"),
        (["--max-size=20"], "such as 500M"),
        (["--tls-key=k"], "go together"),
        (["--signing-keys=/none"], "No such file"),
        (["--kubernetes=x"], "only in a pod"),
        (["--redis=redis://:s3/cr3t@host"], "WARMSTART_REDIS_PASSWORD"),
    ],
)
def test_a_bad_option_gets_one_line(tmp_path, options, said):
    home = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(tmp_path))
    command = [WARMSTART, "server", *options]
    done = subprocess.run(command, env=home, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, said in line, "'s3'" in line) == (2, True, False), line
