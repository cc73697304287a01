import copy

from support.resources import SETTINGS
from warmstart_operator.manifests.agent import Agent, with_agent


def test_the_agent_joins_anyones_pod_and_leaves_the_rest_of_it_alone():
    sidecar = {"name": "proxy", "image": "proxy"}
    server = {"name": "main", "command": ["vllm", "serve"], "args": ["m"], "env": [{"name": "A"}]}
    pod = {"containers": [sidecar, server], "initContainers": [{"name": "own"}], "hostIPC": True}
    before = copy.deepcopy(pod)
    found = with_agent(pod, "main", Agent("run", "agent:1", SETTINGS, "team", "1" * 32))
    kept, wrapped = found["containers"]
    assert (pod, kept, found["hostIPC"]) == (before, sidecar, True)
    assert [one["name"] for one in found["initContainers"]] == ["warmstart", "own"]
    assert (wrapped["command"][2:], wrapped["args"]) == (["run", "--", "vllm", "serve"], ["m"])
    assert wrapped["env"][:2] == [
        {"name": "A"},
        {"name": "WARMSTART_CACHE", "value": SETTINGS.cache_url},
    ]
    assert {one["name"] for one in wrapped["volumeMounts"]} == {v["name"] for v in found["volumes"]}
