import pytest

from warmstart_operator.model.job_result import Wait, current_pod, judge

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
