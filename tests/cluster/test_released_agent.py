"""A revision keeps its agent's image when the operator and the service are upgraded."""

from pathlib import Path

from devkit.cluster.images import Images, python_files
from support.release import released_agent
from support.team import ADMIN, until


def test_the_old_agent_prewarms_hits_reports_and_is_pinned(team, cache, tmp_path):
    files = python_files()
    files.add_tree(released_agent(tmp_path / "old"), Path("/opt/agent"), lambda _: True)
    files.entries[Path("/usr/local/bin/warmstart")] = b'#!/bin/sh\nexec python3 /opt/agent "$@"\n'
    image = Images(tmp_path, team.cluster.load).of("released", files)

    team.serve(pod={"initContainers": [{"name": "warmstart", "image": image}]})
    assert "warmstart_core" not in team.inside("ls", "/warmstart/agent")
    team.wait("Prewarmed", "Published")
    start = until("the pod's report", lambda: team.resource["status"].get("lastStart"))
    assert (start["outcome"], "scheduling" in start["phases"]) == ("hit", True)

    def pinned():
        listed = cache(ADMIN, "ls", f"--namespace={team.namespace}")["entries"]
        return [entry["pinned"] for entry in listed] == [True]

    until("the pin", pinned)
