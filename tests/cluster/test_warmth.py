"""Jobs that are not needed, and Jobs that are needed again."""

import pytest

from support.team import ADMIN, ON_A100, ON_H100, until


def current(cache, team):
    listed = cache(ADMIN, "ls", f"--namespace={team.namespace}")["entries"]
    return [one for one in listed if one["state"] == "current"]


def test_the_same_key_starts_no_job_and_a_removed_entry_starts_one(team, cache):
    team.serve()
    assert "leaving the check" in team.kubectl("logs", *team.names("pods", "prewarm"))
    unverified = team.report()["confirms"]
    until("the first pod's check", lambda: current(cache, team)[0]["id"] != unverified)
    pods = team.serve(
        args=["--served-model-name=other"],
        variables={"VLLM_LOGGING_LEVEL": "DEBUG"},
        container={"resources": {"limits": {"memory": "1Gi"}}},
    )
    assert (team.report()["outcome"], team.jobs_made()) == ("hit", 1)
    (entry,) = current(cache, team)
    removal = cache(ADMIN, "rm", entry["id"], f"--namespace={team.namespace}")
    assert removal["removed"][0]["id"] == entry["id"]
    team.wait("Prewarmed", "EntryLost")
    assert team.wait("Ready", "Available")["status"] == "True"
    team.wait("Prewarmed", "Published")
    assert (len(current(cache, team)), team.jobs_made(), team.names("pods", "serve")) == (
        1,
        2,
        pods,
    )
    reasons = [event["reason"] for event in team.events("VllmDeployment")]
    assert reasons.count("Prewarming") == 1  # the second Job held nothing


@pytest.mark.full
def test_a_blip_of_the_cache_is_made_up_for(team):
    team.kubectl("create", "configmap", "cache", "--from-literal=url=http://127.0.0.1:9")
    address = {"configMapKeyRef": {"name": "cache", "key": "url"}}
    team.serve(
        replicas=0, variables={"WARMSTART_CACHE": address, "WARMSTART_TRANSFER_TIMEOUT": "1"}
    )
    team.wait("Prewarmed", "CacheUnavailable")
    real = '{"data": {"url": "https://warmstart-cache.warmstart.svc:8470"}}'
    team.kubectl("patch", "configmap/cache", "-p", real)
    team.wait("Prewarmed", "Published")


@pytest.mark.full
def test_pods_that_miss_on_new_hardware_get_a_prewarm_there(team):
    def move_to(node, *others):
        for name, value in {node: "x", **dict.fromkeys(others, "none")}.items():
            team.cluster.kubectl("label", "node", name, "--overwrite", f"{team.namespace}={value}")

    move_to("node1")
    team.serve(gpus=1, pod={"nodeSelector": {team.namespace: "x"}}, cache={"mode": "ReadOnly"})
    move_to("node2", "node1")
    team.kubectl("delete", "pod", *team.names("pods", "serve"))
    team.wait("Prewarmed", "PodsMiss", "A100")
    team.wait("Prewarmed", "Published")
    team.kubectl("delete", "pod", *team.names("pods", "serve"))
    team.kubectl("rollout", "status", "deployment/m")
    assert team.report()["outcome"] == "hit"


@pytest.mark.full
def test_a_new_image_is_pulled_on_the_serving_nodes_while_the_job_runs(team, installation):
    image = installation.standin_named("newer")
    spec = {"gpus": 1, "pod": {"nodeSelector": ON_A100}, "strategy": {"type": "Recreate"}}
    team.serve(**spec, prewarm={"policy": "Never"})
    elsewhere = {"pools": [{"name": "h", "nodeSelector": ON_H100}]}
    team.apply(**spec, image=image, prewarm=elsewhere, variables={"STANDIN_WEIGHTS": "8"})

    def pulling():
        return [one for one in team.find("pods", "pull") if one["status"]["phase"] == "Running"]

    (pod,) = until("the pull", pulling)
    assert (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["image"]) == ("node1", image)
    team.wait("Ready", "Available")
    until("it to go", lambda: not team.find("jobs,pods", "pull"))
