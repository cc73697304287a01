"""From real pods' starts to the status, the events, Prometheus and the dashboard's panels."""

import json
import subprocess

import yaml

from support.paths import ROOT, WARMSTART
from support.prometheus import panel_queries, scraping
from support.team import ADMIN, ca_in, until
from warmstart_agent import __version__

TARGETS = [f"warmstart-{name}.warmstart.svc.cluster.local:9090" for name in ("cache", "operator")]


def last_start(team, pods):
    def look():
        start = team.resource["status"].get("lastStart", {})
        return start.get("pod") in pods and start

    return until("the pod's report", look)


def asked(team, command):
    given = json.dumps(team.resource)
    return subprocess.run([WARMSTART, command, "-"], input=given, capture_output=True, text=True)


def test_a_slower_rollout_is_explained_and_every_panel_has_data(
    team, installation, cache, tmp_path
):
    cluster = installation.cluster
    with scraping(tmp_path, TARGETS, cluster.enter) as prometheus:
        slow_init = {
            "name": "slow",
            "image": installation.standin,
            "command": ["sleep", "2"],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        hit = last_start(team, team.serve(pod={"initContainers": [slow_init]}))
        assert (hit["outcome"], hit["phases"]["init"] >= 2) == ("hit", True)
        assert round(sum(hit["phases"].values()), 2) == hit["seconds"]
        assert team.report()["pod_phases"].items() <= hit["phases"].items()

        slower = {"variables": {"STANDIN_WEIGHTS": "8"}, "prewarm": {"policy": "Never"}}
        miss = last_start(team, pods := team.serve(args=["--seed=1"], **slower))
        assert "--seed unset -> 1" in miss["message"]
        assert miss["message"] in team.kubectl("logs", *pods)
        assert miss["message"] in asked(team, "explain").stdout
        assert "grew most is weights" in (compared := asked(team, "report").stdout)
        assert compared.endswith("These inputs changed:\n  --seed unset -> 1\n")

        def misses():
            return [e for e in team.events("VllmDeployment") if e["reason"] == "CacheMiss"]

        (event,) = until("the event", misses)
        assert miss["message"] in event["message"]

        assert cache(ADMIN, "gc")["kept_entries"]  # now the store's size is known
        until("a scrape", lambda: prometheus.query("warmstart_cache_stored_bytes > 0"))
        mine = f'{{resource_namespace="{team.namespace}"}}'
        until("the miss", lambda: prometheus.query(f'{mine[:-1]}, rollout="before"}}'))
        assert [title for title, query in panel_queries() if not prometheus.query(query)] == []

        team.kubectl("delete", "vd/m")
        until("its series to go", lambda: not prometheus.query(mine))


def test_the_agent_alone_in_someone_elses_deployment(team, installation):
    example = (ROOT / "examples/agent-alone.yaml").read_text()
    images = {
        f"REGISTRY/vllm-warmstart:{__version__}": installation.image,
        "vllm/vllm-openai:v0.32.0": installation.standin,
    }
    for public, own in images.items():
        example = example.replace(public, own)
    ca = ca_in(team.cluster, "warmstart")
    team.kubectl("create", "configmap", "warmstart-cache-ca", f"--from-literal=ca.crt={ca}")
    team.cluster.apply(team.namespace, yaml.safe_load(example))

    def says(text):
        team.kubectl("rollout", "status", "deployment/qwen", "--timeout=120s")
        until(text, lambda: text in team.kubectl("logs", "-lapp=qwen", "-cvllm"))

    says("warmstart: published")
    team.kubectl("rollout", "restart", "deployment/qwen")
    says("warmstart: hit")
