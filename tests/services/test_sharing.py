"""--shared-namespaces: what every namespace may read, and all that must not cross."""

import sys
import uuid

import pytest

from devkit.local import wait_for
from devkit.servers import CacheService
from support.entries import published, refusal_of
from support.release import released_agent
from warmstart_core.admin.admins import ServiceAdmin
from warmstart_core.formats.report import Report
from warmstart_core.store.address import locate, open_store

pytestmark = pytest.mark.usefixtures("quick_packing")

ROLES = {"ci": "write ci", "dev": "write dev", "prod": "write prod", "local": "admin dev"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, minio, redis_server):
    folder = tmp_path_factory.mktemp("shared")
    roles = ROLES | {"admin": "admin *"}
    for name in roles:
        (folder / name).write_text(name * 16)
    (folder / "tokens").write_text("".join(f"{name * 16} {roles[name]}\n" for name in roles))
    options = f"--tokens={folder}/tokens", "--shared-namespaces=ci"
    with CacheService(folder, minio, redis_server, *options) as service:
        service.token = lambda name: folder / name
        service.client = lambda name, headers=None: locate(
            service.url, folder / name, None, headers
        )
        yield service


@pytest.fixture
def pod(agent, shared):
    """Of that namespace, and of this test's own model."""
    model = {"VLLM_TEST": uuid.uuid4().hex, "WARMSTART_CACHE": shared.url}

    def new(namespace):
        one = agent.replica(uuid.uuid4().hex)
        one.variables |= model | {"WARMSTART_NAMESPACE": namespace}
        one.variables["WARMSTART_TOKEN_FILE"] = str(shared.token(namespace))
        return one

    return new


def stored(shared, report):
    entries = ServiceAdmin(shared.client("admin")).entries(None)
    return {one.namespace: one.id for one in entries if one.launch_key == report["launch_key"]}


def test_one_prewarm_serves_every_namespace_and_the_first_releases_agent(pod, shared, tmp_path):
    assert pod("ci").finish("prewarm").returncode == 0
    old = pod("prod")
    old.program = [sys.executable, released_agent(tmp_path / "released")]
    assert [one.serve()["outcome"] for one in (pod("dev"), old)] == ["hit", "hit"]
    assert "is there already" in pod("prod").finish("prewarm").stderr
    assert stored(shared, old.report).keys() == {"ci"}


def test_another_namespaces_entry_stays_its_own(pod):
    pod("dev").fill()
    assert pod("prod").serve()["outcome"] == "miss"
    assert pod("ci").serve()["outcome"] == "miss"


def test_late_kernels_stay_in_their_namespace_and_share_the_fate_of_their_origin(pod, shared):
    report, dev = pod("ci").fill(), pod("dev")
    before = stored(shared, report)
    with dev.serving(WARMSTART_REPUBLISH_AFTER="0.2"):
        dev.tokens(new_kernel="late")
        dev.wait_for("warmstart: published")
    assert stored(shared, report)["ci"] == before["ci"]
    assert [pod(one).serve()["kinds"]["triton"]["restored"] for one in ("dev", "prod")] == [2, 1]
    open_store(shared.client("ci"), "ci").quarantine(before["ci"], "bad")
    assert pod("dev").fill()["reason"] == "Quarantined"
    assert pod("dev").serve()["outcome"] == "hit"


def test_a_verdict_on_a_shared_entry_holds_only_where_it_was_given(pod, shared):
    entry = stored(shared, pod("ci").fill())["ci"]
    open_store(shared.client("dev"), "dev").quarantine(entry, "bad")
    assert [pod(one).serve()["reason"] for one in ("prod", "ci")] == ["Restored"] * 2
    assert pod("dev").fill()["reason"] == "Quarantined"


def test_nothing_but_reading_entries_crosses(shared, tmp_path):
    ours, theirs = (
        published(open_store(shared.client(space), space), tmp_path, space, space)
        for space in ("ci", "prod")
    )
    client, blob, key = shared.client("local"), ours.blobs[0], ours.launch_key
    store, admin, own = open_store(client, "ci"), ServiceAdmin(client), open_store(client, "dev")
    assert store.lookup(key).id == store.manifest(ours.id).id == own.lookup(key).id == ours.id
    assert ours.id in [entry.id for entry in admin.entries("ci")]
    refused = {
        "put": lambda: store.put_blob(ours.id, blob.sha256, b"x", 1),
        "commit": lambda: store.commit(ours),
        "lease": lambda: store.lease(key, "1" * 32, 1),
        "quarantine": lambda: store.quarantine(ours.id, "why"),
        "close": lambda: store.quarantine_key(key, "why"),
        "rung": lambda: store.rung(key),
        "descend": lambda: store.set_rung(key, 3),
        "probe": store.try_writing,
        "report": lambda: store.send_report(Report("hit", "", "", ready_seconds=1).encode()),
        "follow": lambda: client.call("GET", f"namespaces/ci/reports/{uuid.uuid4()}", None, 30),
        "remove": lambda: admin.remove("ci", ours.id),
        "unshared": lambda: open_store(client, "prod").manifest(theirs.id),
        "all": lambda: admin.entries(None),
        "no token": lambda: open_store(shared.url, "ci").lookup(key),
    }
    assert {name for name in refused if refusal_of(refused[name]).reason != "AccessDenied"} == set()
    assert refusal_of(admin.remove, "dev", ours.id).reason == "NoEntry"
    assert refusal_of(own.manifest, theirs.id).reason == "CorruptEntry"
    assert refusal_of(own.open_blob(theirs.id, theirs.blobs[0].sha256).__enter__)
    assert own.nearest(theirs.inputs)[0].namespace != "prod"


def test_no_one_pins_in_a_shared_namespace(shared, tmp_path):
    ci, admin, holder = open_store(shared.client("ci"), "ci"), shared.client("admin"), "1" * 32
    one, other = (published(ci, tmp_path, "ci", name) for name in ("one", "other"))
    admin.call("PUT", "pins", {"ci": [holder]}, 30)
    for name, entry in (("dev", one), ("ci", other)):
        open_store(shared.client(name, {"Warmstart-Holder": holder}), "ci").lookup(entry.launch_key)

    def pinned():
        return [entry.id for entry in ServiceAdmin(admin).entries("ci") if entry.pinned]

    assert wait_for("the claim", pinned, 10) == [other.id]


def test_a_shared_entry_is_pinned_for_the_workloads_of_other_namespaces(shared, tmp_path):
    admin, holder = shared.client("admin"), "2" * 32
    entry = published(open_store(shared.client("ci"), "ci"), tmp_path, "ci", "in use")
    admin.call("PUT", "pins", {"dev": [holder]}, 30)
    open_store(shared.client("dev", {"Warmstart-Holder": holder}), "dev").lookup(entry.launch_key)

    def pinned():
        return [one.id for one in ServiceAdmin(admin).entries("ci") if one.pinned]

    assert wait_for("the claim", pinned, 10) == [entry.id]
