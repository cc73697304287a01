"""What the operator makes of a pod's start."""

import json

from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.digests import digest
from warmstart_operator.model.pod_phases import moment, pod_phases
from warmstart_operator.model.starts import Start, with_starts
from warmstart_operator.model.state import SavedState, Serving


def at(second):
    return f"2030-01-01T00:00:{second:02}Z"


def pod(scheduled):
    ran = {"terminated": {"startedAt": at(10), "finishedAt": at(14)}}
    sidecar = {"running": {"startedAt": at(15)}}
    return {
        "metadata": {"creationTimestamp": at(0)},
        "status": {
            "conditions": [{"type": "PodScheduled", "lastTransitionTime": at(scheduled)}],
            "initContainerStatuses": [{"state": ran}, {"state": sidecar}],
        },
    }


def test_a_pods_phases_add_up_even_if_the_nodes_clock_is_behind():
    assert pod_phases(pod(7), moment(at(50))) == {"scheduling": 7, "pull": 39, "init": 4}
    assert pod_phases(pod(55), moment(at(50))) == {"scheduling": 55, "pull": 0, "init": 0}


class Rollouts:
    def __init__(self):
        self.status, self.state = {}, SavedState()

    def roll_out(self, holder, image="i"):
        env = [{"name": "WARMSTART_HOLDER", "value": digest(holder)[:32]}]
        vllm = {"name": "vllm", "image": image, "env": env}
        self.state.serving = Serving("", {"spec": {"containers": [vllm]}})

    def start(self, name, holder, torch, message=""):
        report = Report(Outcome.HIT, "Restored", message, inputs={"software": {"torch": torch}})
        start = Start(name, digest(holder)[:32], report)
        self.status = with_starts(self.status, self.state, [start])
        self.state = SavedState.of({"status": {"memo": self.state.encode()}})
        last, previous = self.status["lastStart"], self.status.get("previousStart", {})
        return previous.get("pod"), last["pod"], last["changes"]


def test_the_start_before_a_rollout_is_kept_until_the_next_rollout():
    resource = Rollouts()
    resource.roll_out("old")
    assert resource.start("a", "old", "1") == (None, "a", [])
    assert resource.start("b", "old", "1") == (None, "b", [])
    resource.roll_out("new")
    assert resource.start("c", "new", "2") == ("b", "c", ["torch 1 -> 2"])
    assert resource.start("late", "old", "1") == ("b", "c", ["torch 1 -> 2"])
    assert resource.start("d", "new", "2") == ("b", "d", ["torch 1 -> 2"])
    resource.roll_out("new", image="the chart's new default")
    assert resource.start("e", "new", "3") == ("d", "e", ["torch 2 -> 3"])


def test_a_pod_cannot_make_its_resource_too_large_to_store():
    resource = Rollouts()
    resource.roll_out("h")
    resource.start("a", "h", "9" * 500_000, message="m" * 500_000)
    assert len(json.dumps(resource.status) + resource.state.encode()) < 5000
