"""The table of faults in docs/operations/failures.md: the real agent, service, MinIO and Redis."""

import hashlib
import json
import os
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest

from devkit.local import wait_for
from devkit.servers import BUCKET, CacheService, Redis
from support.entries import KEY, draft_of, empty_workspace, files_in, published, refusal_of
from support.faults import Faulty
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.restore import restore
from warmstart_core.admin import Policy
from warmstart_core.admin.admins import ServiceAdmin
from warmstart_core.store.address import locate, open_store
from warmstart_core.util.errors import CacheError

pytestmark = pytest.mark.usefixtures("quick_packing")

READ_ONLY = {"WARMSTART_CACHE_MODE": "ReadOnly"}  # so that a later hit is on the first entry


@pytest.fixture(scope="module")
def chain(tmp_path_factory, minio):
    """The agent, a proxy, the service, a proxy and MinIO; and a proxy and Redis."""
    folder = tmp_path_factory.mktemp("chain")
    with ExitStack() as stack:
        index = stack.enter_context(Redis(folder / "redis"))
        to_s3, to_index = (stack.enter_context(Faulty(server)) for server in (minio, index))
        service = stack.enter_context(CacheService(folder, to_s3, to_index))
        yield SimpleNamespace(
            service=service,
            to_service=stack.enter_context(Faulty(service)),
            to_s3=to_s3,
            to_index=to_index,
            redis=index.client(),
            s3=minio.client,
        )


@pytest.fixture
def pod(agent, chain):
    """An agent whose entry is in the cache. After the test, that must still give a hit."""
    agent.namespace = uuid.uuid4().hex
    agent.variables["WARMSTART_CACHE"] = chain.to_service.url
    agent.variables["WARMSTART_NAMESPACE"] = agent.namespace
    agent.fill()
    yield agent
    chain.to_service.fault = chain.to_s3.fault = chain.to_index.fault = None
    chain.redis.config_set("maxmemory", 0)
    assert agent.serve()["outcome"] == "hit"


def serves(pod, **variables):
    with pod.serving(**READ_ONLY, **variables):
        assert pod.tokens() == [7, 7]
    return pod.report


def assert_compiled(report, reason, said):
    assert (report["outcome"], report["reason"]) == ("miss", reason), report
    assert said in report["message"]
    assert report["kinds"]["triton"] == {"restored": 0, "new": 1}


def stored(chain, pod, part):
    listed = chain.s3.list_objects_v2(Bucket=BUCKET, Prefix=f"some/prefix/v1/{pod.namespace}/")
    (key,) = (item["Key"] for item in listed["Contents"] if part in item["Key"])
    return key, chain.s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("refuse", "cannot use the cache service"),
        ("silent", "took more than 4 s"),
        ("500", "answered 500"),
        ("stall", "the download took more than 1 s"),
        ("trickle", "the download took more than 1 s"),
        ("cut", "cut short"),
    ],
)
def test_trouble_on_the_way_to_the_service_costs_a_compile(pod, chain, fault, said):
    chain.to_service.fault = fault
    assert_compiled(serves(pod, WARMSTART_TRANSFER_TIMEOUT="1"), "CacheUnavailable", said)


@pytest.mark.parametrize("fault", ["stall", "trickle"])
def test_a_download_past_its_deadline_ends_and_leaves_nothing(chain, tmp_path, fault):
    namespace = uuid.uuid4().hex
    entry = published(open_store(chain.service.url, namespace), tmp_path, namespace)
    workspace, ended = empty_workspace(tmp_path / "new"), threading.Event()
    with Faulty(chain.service) as proxy:
        store, proxy.fault = open_store(proxy.url, namespace), fault
        open_blob = store.open_blob

        @contextmanager
        def watched(*blob):
            with ExitStack() as stack:
                stack.callback(ended.set)
                yield stack.enter_context(open_blob(*blob))

        store.open_blob = watched
        assert "took more than 2 s" in str(restore(store, entry.launch_key, workspace, 2).miss)
        assert (proxy.has_stalled.is_set(), ended.wait(15)) == (True, True)
    assert files_in(workspace) == {}


@pytest.mark.parametrize(
    ("fault", "indexed", "said"),
    [
        ("refuse", False, "cannot use the S3 bucket"),
        ("throttle", False, "SlowDown"),
        ("silent", False, "took more than 4 s"),
        ("silent", True, "took more than 4 s"),
        ("cut", True, "cut short"),
    ],
)
def test_trouble_with_s3_costs_a_compile(pod, chain, fault, indexed, said):
    if not indexed:
        chain.redis.flushall()
    chain.to_s3.fault = fault
    assert_compiled(serves(pod), "CacheUnavailable", said)


@pytest.mark.parametrize("fault", ["emptied", "full", "refuse", "silent"])
def test_trouble_with_redis_costs_nothing(pod, chain, fault):
    chain.redis.flushall()
    if fault == "full":
        chain.redis.config_set("maxmemory", 1)
    elif fault != "emptied":
        chain.to_index.fault = fault
    assert serves(pod)["outcome"] == "hit"
    assert pod.fill(model="other")["published"]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (None, "is missing"),
        (lambda data: data[:-9], "bytes, not"),
        (lambda data: data[:4] + bytes([data[4] ^ 1]) + data[5:], "digest does not match"),
    ],
    ids=["missing", "truncated", "one-bit"],
)
def test_a_damaged_blob_costs_a_compile_which_heals_the_entry(pod, chain, damage, said):
    key, data = stored(chain, pod, "/blobs/")
    if damage:
        chain.s3.put_object(Bucket=BUCKET, Key=key, Body=damage(data))
    else:
        chain.s3.delete_object(Bucket=BUCKET, Key=key)
    assert_compiled(serves(pod), "CorruptEntry", said)
    assert pod.fill()["published"]


def test_a_newer_format_is_a_miss_that_says_so(pod, chain):
    key, data = stored(chain, pod, "manifest")
    chain.s3.put_object(Bucket=BUCKET, Key=key, Body=json.dumps({"format": 2}).encode())
    chain.redis.flushall()
    assert_compiled(serves(pod), "NewerFormat", "format 2")
    chain.s3.put_object(Bucket=BUCKET, Key=key, Body=data)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_full_disk_costs_a_compile_and_leaves_no_partial_file(agent, chain, tmp_path, when):
    namespace, disk = uuid.uuid4().hex, tmp_path / "disk"
    agent.variables |= {"WARMSTART_CACHE": chain.to_service.url, "WARMSTART_NAMESPACE": namespace}
    agent.fill()
    store, workspace = open_store(chain.service.url, namespace), empty_workspace(tmp_path / "w")
    entry = restore(store, agent.report["launch_key"], workspace, 60).entry
    files = files_in(workspace) | {"triton/large": bytes(3 << 20)}
    draft_of(tmp_path / "d", files, LaunchKey(entry.inputs), namespace).publish(store, 60)
    disk.mkdir()
    mount = f'mount -t tmpfs -o size={2 if when == "before" else 4}m disk "$0" && exec "$@"'
    agent.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(disk)]
    if subprocess.run([*agent.wrapper, "true"]).returncode:
        pytest.skip("a small disk needs user namespaces")

    def fill_disk_mid_download():
        assert chain.to_service.has_stalled.wait(30)
        with open(f"/proc/{agent.pid}/root{disk}/filler", "wb") as filler:
            filler.write(bytes(2 << 20))
        chain.to_service.go_on.set()

    with ThreadPoolExecutor() as other:
        if when == "during":
            chain.to_service.has_stalled.clear()
            chain.to_service.fault = "stall"
            other.submit(fill_disk_mid_download)
        with agent.serving(WARMSTART_WORK_DIR=str(disk), **READ_ONLY):
            assert agent.tokens() == [7, 7]
            left = os.walk(f"/proc/{agent.pid}/root{disk}")
            assert "large" not in [name for _, _, names in left for name in names]
    chain.to_service.fault, agent.wrapper = None, []
    chain.to_service.go_on.clear()
    said = "2.1 MB are free" if when == "before" else "No space left"
    assert_compiled(agent.report, "RestoreFailed", said)
    assert agent.serve()["outcome"] == "hit"


@pytest.mark.parametrize("killed", ["publisher", "service"])
@pytest.mark.parametrize("on_s3", [True, False], ids=["s3", "folder"])
def test_an_upload_that_is_killed_is_never_visible_and_is_swept(minio, tmp_path, killed, on_s3):
    service, namespace = CacheService(tmp_path, minio if on_s3 else None), uuid.uuid4().hex
    store, admin = open_store(service.url, namespace), ServiceAdmin(locate(service.url))
    content = os.urandom(24 << 20)
    entry, blob = uuid.uuid4().hex, hashlib.sha256(content).hexdigest()

    def remains():
        uploads = minio.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", ())
        return [u for u in uploads if entry in u["Key"]] + list(tmp_path.rglob("*.partial"))

    with service:
        old = published(store, tmp_path, namespace)
        store.put_blob(entry, hashlib.sha256(b"first").hexdigest(), b"first", 5)
        with socket.create_connection(("127.0.0.1", service.port)) as publisher:
            path = f"/v1/namespaces/{namespace}/entries/{entry}/blobs/{blob}"
            head = f"PUT {path} HTTP/1.1\r\nHost: h\r\nContent-Length: {len(content)}\r\n\r\n"
            publisher.sendall(head.encode() + content[: 16 << 20])
            wait_for("the upload to be under way", remains, 30)
            if killed == "service":
                service.process.kill()
        wait_for("the service to notice", lambda: killed == "service" or not remains(), 30)
    with service:
        assert store.lookup(KEY.digest) == old
        assert "is missing" in str(refusal_of(store.open_blob(entry, blob).__enter__))
        time.sleep(1.5)
        done = admin.collect(Policy(max_age=0, grace=1), dry_run=False)
        assert [(r.id, r.why) for r in done.removed if r.namespace == namespace] == [
            (entry, "abandoned")
        ]
        assert (remains(), store.lookup(KEY.digest)) == ([], old)


def test_retention_during_a_download_leaves_that_entry_alone(minio, tmp_path):
    with (
        CacheService(tmp_path, minio, None, "--grace=2s", "--blob-cache-size=0") as service,
        Faulty(service) as proxy,
        ThreadPoolExecutor() as pods,
    ):
        store, workspace = open_store(proxy.url, "reading"), empty_workspace(tmp_path / "new")
        read, idle = (published(store, tmp_path, "reading", model) for model in "ab")
        time.sleep(2.5)
        proxy.fault = "stall"
        restoring = pods.submit(restore, store, read.launch_key, workspace, 60)
        assert proxy.has_stalled.wait(30)
        done = ServiceAdmin(locate(service.url)).collect(Policy(max_size=1), dry_run=False)
        proxy.go_on.set()
        assert [one.id for one in done.removed if one.namespace == "reading"] == [idle.id]
        assert restoring.result().entry == store.lookup(read.launch_key) == read


def test_under_retention_with_no_grace_at_all_every_start_is_a_clean_hit_or_miss(chain, tmp_path):
    store, stop = open_store(chain.service.url, "racing"), threading.Event()

    def collect():
        while not stop.is_set():
            ServiceAdmin(locate(chain.service.url)).collect(Policy(max_size=1, grace=0), False)

    outcomes = set()
    with ThreadPoolExecutor() as other:
        collecting = other.submit(collect)
        try:
            for number in range(60):
                if number % 3 == 0:
                    with suppress(CacheError):
                        published(store, tmp_path, "racing")
                workspace = empty_workspace(tmp_path / str(number))
                found = restore(store, KEY.digest, workspace, 60)
                assert files_in(workspace) == ({"inductor/k.so": b"kernel"} if found.entry else {})
                outcomes.add(found.miss.reason if found.miss else "hit")
        finally:
            stop.set()
        collecting.result()
    assert {"hit"} <= outcomes <= {"hit", "NoEntry", "CorruptEntry"}
