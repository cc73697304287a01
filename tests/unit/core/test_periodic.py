import queue

from warmstart_core.util.periodic import Periodic


def test_a_failed_step_is_tried_again_soon_and_a_good_one_waits_to_be_woken():
    results, seen = ["third", "second", None], queue.Queue()
    loop = Periodic(
        "a step",
        lambda: seen.put(results.pop().upper()),
        seconds=3600,
        retry_seconds=0.01,
        on_failure=lambda: seen.put("failed"),
    )
    loop.start()
    loop.wake()
    assert [seen.get(timeout=30), seen.get(timeout=30)] == ["failed", "SECOND"]
    loop.wake()
    assert seen.get(timeout=30) == "THIRD"
