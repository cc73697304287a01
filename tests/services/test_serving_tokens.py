"""What the token of a serving pod can and cannot do, on S3 with an index."""

import uuid
from dataclasses import replace

import pytest

from devkit.local import wait_for
from devkit.servers import CacheService
from support import weights
from support.entries import published, refusal_of
from warmstart_core.admin.admins import ServiceAdmin
from warmstart_core.store.address import locate, open_store

pytestmark = pytest.mark.usefixtures("quick_packing")

ROLES = {"pod": "serve default", "job": "write default", "ci": "write ci", "admin": "admin *"}
VERIFIED = ["restored", "served"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, minio, redis_server):
    folder = tmp_path_factory.mktemp("guarded")
    for name in ROLES:
        (folder / name).write_text(name * 16)
    (folder / "tokens").write_text("".join(f"{name * 16} {ROLES[name]}\n" for name in ROLES))
    options = f"--tokens={folder}/tokens", "--shared-namespaces=ci"
    with CacheService(folder, minio, redis_server, *options) as service:
        service.client = lambda name: locate(service.url, folder / name)
        service.store = lambda name, namespace="default": open_store(
            service.client(name), namespace
        )
        service.variables = lambda name: {"WARMSTART_TOKEN_FILE": str(folder / name)}
        yield service


@pytest.fixture
def pod(agent, guarded):
    agent.variables |= {"WARMSTART_CACHE": guarded.url, "VLLM_TEST": uuid.uuid4().hex}
    agent.variables |= guarded.variables("pod")
    return agent


def like(entry, **fields):
    plain = {"id": uuid.uuid4().hex, "blobs": [], "checks": ["served"], "origins": []}
    return replace(entry, **plain | fields)


@pytest.fixture
def sample(guarded, tmp_path):
    return published(guarded.store("pod"), tmp_path, model=uuid.uuid4().hex)


@pytest.mark.parametrize(
    "claim", [{"checks": VERIFIED}, {"has_verified_part": True}, {"awaits_check": True}]
)
def test_it_claims_no_check_and_changes_nothing_that_a_prewarm_made(guarded, sample, claim):
    store = guarded.store("pod")
    assert refusal_of(store.commit, like(sample, **claim)).reason == "Untrusted"
    guarded.store("job").commit(theirs := like(sample, **claim))
    for way in ({}, {"parent": theirs.id}, {"repairs": theirs.id}):
        assert refusal_of(store.commit, like(sample, **way)).reason == "Untrusted"
    assert refusal_of(store.lease, sample.launch_key, sample.id, 5).reason == "Untrusted"
    assert store.lookup(sample.launch_key) == theirs


def test_no_verdict_of_its_own_makes_room_for_its_entry(guarded, sample):
    store = guarded.store("pod")
    guarded.store("job").commit(verified := like(sample, checks=VERIFIED, origins=sample.origins))
    store.quarantine(sample.id, "an older entry of the same origin")
    assert refusal_of(store.commit, like(sample)).reason == "Untrusted"
    store.quarantine(verified.id, "made up")
    assert "until a prewarm passes" in str(refusal_of(guarded.store("job").commit, like(sample)))


def test_its_entry_does_not_hide_a_prewarms_in_a_shared_namespace(guarded, sample):
    guarded.store("ci", "ci").commit(shared := like(sample, checks=VERIFIED, namespace="ci"))
    assert guarded.store("pod").lookup(sample.launch_key) == shared


def test_a_prewarm_runs_nothing_that_it_published(pod, guarded):
    pod.fill(STANDIN_KERNEL="kill-agent")
    done = pod.finish("prewarm", **guarded.variables("job"))
    assert (done.returncode, pod.report["reason"]) == (0, "Unverified"), done.stderr
    assert pod.serve()["outcome"] == "hit"


def test_only_the_operator_vouches_for_its_check(pod, guarded):
    job = guarded.variables("job") | {"WARMSTART_LEAVE_CHECK": "true"}
    assert pod.finish("prewarm", **job).returncode == 0
    report = pod.serve()
    path = f"namespaces/default/entries/{report['confirms']}/check"
    assert refusal_of(guarded.client("pod").call, "PUT", path, None, 30).reason == "AccessDenied"
    assert not guarded.store("pod").lookup(report["launch_key"]).is_verified
    guarded.client("admin").call("PUT", path, None, 30)
    assert guarded.store("pod").lookup(report["launch_key"]).is_verified
    assert (pod.serve()["outcome"], pod.report["confirms"]) == ("hit", "")


def test_it_replaces_no_weights_and_a_push_does_not_trust_its_own(pod, guarded, hub):
    def stored():
        entries = ServiceAdmin(guarded.client("admin")).entries("default")
        current = (one for one in entries if one.holds != "compiled" and one.state == "current")
        return [guarded.store("pod").manifest(one.id) for one in current]

    weights.push(pod)
    assert [one.by_serving_pod for one in wait_for("both", stored, 10)] == [True, True]
    assert "copying" in weights.push(pod, **guarded.variables("job"))
    assert [one.by_serving_pod for one in stored()] == [False, False]
    for entry in stored():
        other = replace(entry, id=entry.id[:-4] + "0000", blobs=[], files=[])
        assert refusal_of(guarded.store("pod").commit, other).reason == "Untrusted"
        assert refusal_of(guarded.store("pod").quarantine, entry.id, "").reason == "Untrusted"
