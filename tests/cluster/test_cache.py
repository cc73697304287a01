"""The chart's cache service: Kubernetes' tokens, TLS, keys and pins, through `warmstart cache`."""

import base64
import json
import subprocess
import time

import pytest

from devkit.cluster.kube import CHART
from devkit.servers import Certificates
from support.entries import published
from support.paths import WARMSTART
from support.team import ADMIN, ca_in, until
from warmstart_core.store.address import open_store

pytestmark = pytest.mark.usefixtures("quick_packing")

SECRET = ("-nwarmstart", "secret/warmstart-cache")


@pytest.fixture
def exported(team, tmp_path):
    published(open_store(str(tmp_path / "s"), team.namespace), tmp_path, team.namespace)
    subprocess.run([WARMSTART, "cache", "export", tmp_path / "e.tar", f"--cache={tmp_path}/s"])
    return tmp_path / "e.tar"


def test_a_token_reaches_as_far_as_its_audience_and_rbac_say(team, cache, exported):
    until("an account", lambda: team.kubectl("get", "serviceaccounts", "-oname"))
    reader, writer, manager = (
        (team.namespace, "default", f"warmstart.dev/{role}") for role in ("read", "write", "manage")
    )
    own = f"--namespace={team.namespace}"
    assert "may not write" in cache(reader, "import", exported)
    (entry,) = cache(writer, "import", exported)["imported"]
    assert cache(reader, "verify", own) == {"checked": 1, "damaged": []}
    assert "may not write" in cache(writer, "import", exported, "--to-namespace=default")
    assert "may not read" in cache(writer, "ls", "--namespace=default")
    assert "across namespaces" in cache(writer, "ls")
    assert "may not remove" in cache(writer, "rm", entry["id"], own)
    assert "lacks an audience" in cache((team.namespace, "default", None), "ls", own)
    assert "may not read" in cache(manager, "ls", own)
    assert "may not read" in cache(("warmstart", "warmstart-operator", manager[2]), "ls", own)
    assert entry["id"] in str(cache(ADMIN, "ls"))

    role, account = "warmstart.warmstart-manage-entries", f"{team.namespace}:default"
    team.kubectl(
        "create", "rolebinding", "a", f"--clusterrole={role}", f"--serviceaccount={account}"
    )
    assert "across namespaces" in cache(manager, "gc")
    assert cache(manager, "rm", entry["id"], own)["removed"][0]["id"] == entry["id"]


def test_the_operator_vouches_for_the_check_of_a_first_pod_that_can_claim_none(team, cache):
    def checks():
        own = f"--namespace={team.namespace}"
        (entry,) = (one for one in cache(ADMIN, "ls", own)["entries"] if one["state"] == "current")
        return cache(ADMIN, "show", entry["id"], own)["manifest"]["checks"]

    team.serve()
    assert "warmstart.dev/serve" in str(team.find("pods", "serve"))
    assert team.report()["confirms"]
    until("the check", lambda: checks() == ["restored", "served"])


def test_a_read_only_pod_holds_a_token_that_cannot_write(team):
    never = {"policy": "Never"}
    team.serve(cache={"mode": "ReadOnly"}, prewarm=never, variables={"WARMSTART_CACHE_MODE": ""})
    until("the refusal", lambda: "may not write" in team.report()["message"])


def test_retention_keeps_what_a_resource_needs_even_at_zero(team, cache, exported):
    def after_retention():
        time.sleep(1.5)
        cache(ADMIN, "gc", "--max-age=1s", "--grace=1s")
        listed = cache(ADMIN, "ls", f"--namespace={team.namespace}")["entries"]
        return {(entry["model"], entry["pinned"]) for entry in listed}

    team.serve(replicas=0)
    team.serve(model="second", prewarm={"policy": "Never"})
    until("the pod to publish", lambda: team.report()["published"])
    team.kubectl("scale", "vd/m", "--replicas=0")
    assert cache(ADMIN, "import", exported)["imported"]
    assert after_retention() == {("first", True), ("second", True)}
    team.kubectl("delete", "vd/m")
    until("the pins to go", lambda: not after_retention())


@pytest.mark.full
def test_keys_survive_syncs_and_rotate_and_a_new_ca_reaches_the_pods(team, cache, exported):
    def secret():
        return team.cluster.get("warmstart", "secret", "warmstart-cache").get("data")

    def set_field(name, value):
        team.cluster.kubectl("patch", *SECRET, "-p", json.dumps({"stringData": {name: value}}))

    cluster, keys = team.cluster, secret()
    cache(ADMIN, "import", exported)
    rendered = cluster.helm(
        "template", "warmstart", CHART, "-nwarmstart", "-stemplates/cache-keys.yaml",
        "--kube-version=1.34.0",
    )  # fmt: skip
    cluster.kubectl("apply", "-f", "-", given=rendered)
    assert secret() == keys
    cluster.kubectl("patch", *SECRET, "--type=json", "-p", '[{"op": "remove", "path": "/data"}]')
    until("the keys to be put back", lambda: secret() == keys)

    old_key, old_ca = base64.b64decode(keys["signing-keys"]).decode(), ca_in(cluster, "warmstart")
    team.serve(replicas=0)
    set_field("signing-keys", f"{'n' * 32} {old_key}")
    until("new signatures", lambda: cache(ADMIN, "gc", "--sign-again")["signed_anew"])
    set_field("signing-keys", "n" * 32)
    set_field("ca.pem", "")
    until("a new CA", lambda: ca_in(cluster, "warmstart") != old_ca)
    until("its copy", lambda: ca_in(cluster, team.namespace) == ca_in(cluster, "warmstart"))
    team.serve()
    assert team.report()["outcome"] == "hit"
    assert cache(ADMIN, "verify", f"--namespace={team.namespace}") == {"checked": 2, "damaged": []}


@pytest.mark.full
def test_the_users_own_certificate_and_keys_and_no_tls_at_all(team, installation, tmp_path):
    cluster, own = team.cluster, Certificates(tmp_path, ["warmstart-cache.warmstart.svc"])
    files = {"tls.crt": own.cert, "tls.key": own.key, "ca.crt": own.ca}
    given = [f"--from-file={name}={path}" for name, path in files.items()]
    given.append(f"--from-literal=signing-keys={'u' * 32}")
    cluster.kubectl("create", "secret", "generic", "own", "-nwarmstart", *given)
    try:
        installation.install("cache.tls.existingSecret=own", "cache.signing.existingSecret=own")
        old = team.serve()
        assert team.report()["outcome"] == "hit"
        assert ca_in(cluster, team.namespace) == own.ca.read_text().strip()
        installation.install("cache.tls.enabled=false")
        team.kubectl("annotate", "vd/m", "warmstart.dev/retry=1")
        until("the old pod to go", lambda: old.isdisjoint(team.names("pods", "serve")))
        assert "http://" in team.inside("sh", "-c", "echo $WARMSTART_CACHE")
        team.wait("Ready", "Available")
        assert team.report()["outcome"] == "hit"
    finally:
        installation.install()
