from dataclasses import replace

import pytest

from warmstart_operator.model.autoscalers import node_is_coming
from warmstart_operator.model.job_result import PoolResult, State, Wait, current_pod, judge
from warmstart_operator.model.pool import Seen, due_at, next_state, successor, with_retry
from warmstart_operator.model.spec import Spec

FAILED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}


def ended(**terminated):
    container = {"name": "vllm", "state": {"terminated": {"message": "a\nlast", **terminated}}}
    return {"containerStatuses": [container]}


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        (ended(exitCode=10), "Cold", "CacheUnavailable"),
        (ended(exitCode=11), "Cold", "NotRestorable"),
        (ended(exitCode=12), "Cold", "Unsupported"),
        (ended(exitCode=20), "Failed", "VllmFailed"),
        (ended(exitCode=21), "Failed", "WrongOutput"),
        (ended(exitCode=2), "Failed", "InvalidArguments"),
        (ended(exitCode=137, reason="OOMKilled"), "Failed", "OutOfMemory"),
        (ended(exitCode=143) | {"reason": "Evicted"}, "Failed", "OutOfDisk"),
        ({"reason": "OutOfnvidia.com/gpu"}, "Cold", "NotScheduled"),
        ({"reason": "UnexpectedAdmissionError"}, "Cold", "NotScheduled"),
    ],
)
def test_how_the_pod_ended_decides_on_the_rollout(status, state, reason):
    assert judge("job", FAILED, {"status": status}, Wait())[:2] == (state, reason)


def test_a_preempted_pod_says_nothing_about_the_job():
    disrupted = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    preempted = {"metadata": {}, "status": ended(exitCode=143) | disrupted}
    verdict = judge("job", {}, current_pod([preempted]), Wait(after_eviction=True))
    assert verdict[:2] == ("Running", "Evicted")


def test_refused_arguments_are_not_tried_again_and_another_failure_is_with_growing_pauses():
    def after(message):
        verdict = judge("job", FAILED, {"status": ended(exitCode=20, message=message)}, Wait())
        result, pauses = PoolResult("pool", "job", *verdict, ""), []
        while (due := due_at(result := with_retry(result, 2), may_repeat=True)) is not None:
            pauses.append(due)
            result = replace(successor(result), state=verdict[0], reason=verdict[1])
        return result.state, pauses

    assert after("vLLM exited with code 2 before it was ready") == ("Failed", [])
    assert after("503") == ("Failed", [10, 40])


def test_repeats_hold_nothing_back_off_and_wait_for_the_rollout():
    result, pauses = PoolResult("pool", "job", State.COLD, "CacheUnavailable", "", ""), []
    assert due_at(result, may_repeat=False) is None
    assert due_at(replace(result, reason="NotRestorable"), may_repeat=True) is None
    for _ in range(8):
        pauses.append(due_at(result, may_repeat=True))
        running = successor(result)
        assert not running.holds_rollout
        result = replace(running, state=State.FAILED, reason="VllmFailed")
    assert pauses == [30, 120, 480, 1920, 7680, 30720, 86400, 86400]


@pytest.mark.parametrize(
    ("reasons", "age", "overdue", "is_coming"),
    [
        (["TriggeredScaleUp"], 900, 300, True),
        (["NotTriggerScaleUp", "Nominated"], 0, 0, True),
        (["TriggeredScaleUp", "FailedScaleUp"], 0, 0, False),
        (["TriggeredScaleUp"], 1300, 0, False),
        (["TriggeredScaleUp"], 0, 4000, False),
        (["FailedScheduling"], 0, 0, False),
    ],
)
def test_a_node_is_waited_for_while_an_autoscaler_is_at_it(reasons, age, overdue, is_coming):
    events = [
        {"reason": reason, "lastTimestamp": f"1970-01-01T00:00:0{at}Z"}
        for at, reason in enumerate(reasons)
    ]
    assert node_is_coming(events, age, overdue) == is_coming


AT = {"creationTimestamp": "1970-01-01T00:00:00Z"}
UNSCHEDULED = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no GPU"}]}
NODE_COMING = [{"reason": "TriggeredScaleUp", "metadata": AT}]


@pytest.mark.parametrize(
    ("prewarm", "now", "status", "events", "state", "reason"),
    [
        ({}, 599, UNSCHEDULED, [], "Running", "Scheduling"),
        ({}, 601, UNSCHEDULED, [], "Cold", "NotScheduled"),
        ({}, 601, UNSCHEDULED, NODE_COMING, "Running", "Scheduling"),
        ({"whenNoCapacity": "Hold"}, 601, UNSCHEDULED, [], "Blocked", "NoCapacity"),
        ({"schedulingTimeoutSeconds": "1h"}, 601, UNSCHEDULED, [], "Running", "Scheduling"),
        ({}, 601, {"phase": "Running"}, [], "Running", "Compiling"),
    ],
)
def test_a_pool_waits_for_a_node_as_its_spec_says(prewarm, now, status, events, state, reason):
    before = PoolResult("pool", "job", State.RUNNING, "Scheduling", "", "", waiting_since=1)
    pod = {"metadata": AT, "spec": {}, "status": status}
    seen = Seen({"metadata": AT}, [pod], now, lambda _: events)
    step = next_state(before, seen, Spec.of({"model": "m", "prewarm": prewarm}).prewarm)
    assert (step.result.state, step.result.reason) == (state, reason)
    assert bool(step.timers) == (reason in ("Scheduling", "NoCapacity"))


def test_a_user_id_that_openshift_refuses_is_no_wait_for_a_node():
    refusal = "pods is forbidden: unable to validate against any security context constraint"
    assert judge("job", {}, {}, Wait(warning=refusal))[:2] == ("Blocked", "CannotStart")
