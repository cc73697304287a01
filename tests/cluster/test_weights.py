"""`cache.weights`, with a hub in a pod."""

import hashlib
from pathlib import Path

from devkit import hub
from devkit.cluster.images import python_files
from support.team import ADMIN, until
from support.weights import MODEL, SHARDS, write_shard
from warmstart_operator.manifests.agent import RESTRICTED

CACHED = {"model": MODEL, "cache": {"weights": True}}


def start_hub(team, installation, folder):
    """Returns its address, and the commit."""
    files = python_files()
    files.add_tree(folder, folder, lambda _: True)
    files.entries[folder.with_name("hub.py")] = Path(hub.__file__).read_bytes()
    files.entrypoint = ["python3", str(folder.with_name("hub.py")), "8080", MODEL, str(folder)]
    container = {"name": "hub", "image": installation.images.of("hub", files)}
    unprivileged = {"runAsNonRoot": True, "runAsUser": 2000}
    pod = {
        "containers": [container | {"securityContext": RESTRICTED}],
        "securityContext": unprivileged | {"seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": 0,
    }
    named = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "hub"}}
    team.cluster.apply(team.namespace, named | {"spec": pod})
    team.kubectl("wait", "pod/hub", "--for=condition=Ready", "--timeout=120s")
    commit = until("the hub", lambda: team.kubectl("logs", "hub").strip())
    address = team.cluster.get(team.namespace, "pod", "hub")["status"]["podIP"]
    return f"http://{address}:8080", commit


def test_a_job_copies_them_and_pods_start_at_its_commit_with_the_hub_gone(
    team, installation, tmp_path, cache
):
    (folder := tmp_path / "model").mkdir()
    write_shard(folder / SHARDS[0], 300_000, 1)
    url, commit = start_hub(team, installation, folder)
    variables = {"HF_ENDPOINT": url, "STANDIN_READS": "1"}
    team.serve(**CACHED, variables=variables, replicas=0)
    weights = team.resource["status"]["weights"]
    size = (folder / SHARDS[0]).stat().st_size
    assert weights["models"] == [{"model": MODEL, "commit": commit, "bytes": size}]
    assert (weights["state"], team.jobs_made()) == ("Warm", 2)

    team.kubectl("delete", "pod/hub")
    team.patch(replicas=1)
    team.wait("Ready", "Available", "1 of 1")
    (pod,) = team.find("pods", "serve")
    report = until(
        "the report", lambda: team.inside("cat", "/warmstart/report.json") and team.report()
    )
    assert (report["outcome"], report["weights"][0]["bytes_from"]) == ("hit", {"cache": size})
    sha256 = hashlib.sha256((folder / SHARDS[0]).read_bytes()).hexdigest()
    assert sha256 in team.kubectl("logs", pod["metadata"]["name"])
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"ephemeral-storage": "2049Mi"}

    team.serve(**CACHED, variables=variables, args=["--max-model-len=64"])  # it asks no hub
    assert team.resource["status"]["weights"]["models"] == weights["models"]
    assert team.resource["status"]["weights"]["state"] == "Warm"

    own = f"--namespace={team.namespace}"
    listed = cache(ADMIN, "ls", own)["entries"]
    cache(ADMIN, "rm", own, *(one["id"] for one in listed if one["holds"] == "weights"))
    until("the loss", lambda: "no longer has" in team.resource["status"]["weights"]["message"])

    team.serve(model="team/other", cache={"weights": True}, variables={"HF_HUB_OFFLINE": "1"})
    weights = team.resource["status"]["weights"]
    assert (weights["state"], weights["models"]) == ("Cold", [])
    assert "HF_HUB_OFFLINE rules out the hub" in weights["message"]
