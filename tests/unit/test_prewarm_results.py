from datetime import UTC, datetime

import pytest

from warmstart_operator.prewarm import judge, scheduling_time_left


def made_at(minute):
    return {"name": "job", "creationTimestamp": f"2030-01-01T00:{minute:02}:00Z"}


def failed_with(**terminated):
    job = {"metadata": made_at(0), "status": {"conditions": [{"type": "Failed", "status": "True"}]}}
    container = {"name": "vllm", "state": {"terminated": {"message": "a\nlast", **terminated}}}
    return judge(
        job, [{"metadata": made_at(0), "status": {"containerStatuses": [container]}}], None
    )


@pytest.mark.parametrize(
    ("terminated", "state", "reason"),
    [
        ({"exitCode": 10}, "Cold", "CacheUnavailable"),
        ({"exitCode": 11}, "Cold", "NotRestorable"),
        ({"exitCode": 12}, "Cold", "Unsupported"),
        ({"exitCode": 20}, "Failed", "VllmFailed"),
        ({"exitCode": 21}, "Failed", "WrongOutput"),
        ({"exitCode": 2}, "Failed", "InvalidArguments"),
        ({"exitCode": 137, "reason": "OOMKilled"}, "Failed", "OutOfMemory"),
    ],
)
def test_the_exit_code_decides_on_the_rollout(terminated, state, reason):
    assert failed_with(**terminated)[:2] == (state, reason)


def test_an_evicted_pods_replacement_gets_the_whole_wait_for_a_node():
    evicted = {"metadata": made_at(0), "spec": {"nodeName": "a"}, "status": {"phase": "Failed"}}
    waiting = {"metadata": made_at(30), "spec": {}, "status": {"phase": "Pending"}}
    now = datetime(2030, 1, 1, 0, 31, tzinfo=UTC)
    assert scheduling_time_left({"metadata": made_at(0)}, [evicted, waiting], 600, now) == 540
