import threading
import time

import pytest

from support.entries import refusal_of
from warmstart_core.store.folder import Folder
from warmstart_core.util.deadline import Cancelled, Task, checkpoint, on_cancel, thread_pool, within


class Stuck:
    """A read that nothing can interrupt, as of a mount that has gone."""

    def __init__(self):
        self.go_on, self.pieces = threading.Event(), [b"", b"late"]

    def read(self, size):
        self.go_on.wait()
        return self.pieces.pop()


def in_a_pool(step):
    with thread_pool(1) as pool:
        return pool.submit(step).result()


@pytest.mark.parametrize(
    "through",
    [lambda step: step(), lambda step: within(60, "the inner step", step), in_a_pool],
    ids=["itself", "an-inner-deadline", "a-pool"],
)
def test_a_step_that_comes_back_after_its_deadline_writes_nothing(tmp_path, through):
    content, ended = Stuck(), threading.Event()

    def put():
        try:
            Folder(tmp_path).put("object", content)
        finally:
            ended.set()

    refusal = refusal_of(within, 0.2, "the upload", lambda: through(put))
    assert str(refusal) == "the upload took more than 0.2 s"
    content.go_on.set()
    assert ended.wait(30)
    assert list(tmp_path.iterdir()) == []


def test_cancelling_ends_a_wait_and_no_handler_of_errors_swallows_that():
    waiting, woken = threading.Event(), threading.Event()

    def step():
        try:
            with on_cancel(woken.set):
                waiting.set()
                woken.wait()
        except Exception:
            return "swallowed"

    task = Task(step)
    assert waiting.wait(30)
    task.cancel()
    with pytest.raises(Cancelled):
        task.result()


def test_a_task_that_has_ended_still_cancels_those_that_it_started():
    def loop():
        while True:
            time.sleep(0.01)
            checkpoint()

    outer = Task(lambda: Task(loop))
    inner = outer.result()
    outer.cancel()
    assert inner.wait(30)
