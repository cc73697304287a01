"""A limit on a whole step. Socket time-outs alone miss slow DNS, a trickle and a stuck mount.

A thread cannot be killed, so a step takes part in its own cancellation: it calls `checkpoint`
before it changes anything, and wraps what may block in `on_cancel`.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from warmstart_core.util.errors import CacheError, Reason

T = TypeVar("T")

# A step that takes longer is stuck in the kernel, and meets a checkpoint if it ever returns.
_UNWIND_SECONDS = 0.5

# This thread's task, and those that it was started from.
_tasks: ContextVar[tuple["Task[Any]", ...]] = ContextVar("warmstart_tasks", default=())


class Cancelled(BaseException):
    """As asyncio's, it passes through `except Exception`."""


class Task(Generic[T]):
    """A step on a daemon thread: an executor's would keep the process from ending."""

    def __init__(self, step: Callable[[], T]) -> None:
        self._result: Future[T] = Future()
        self._is_cancelled = False
        self._interrupts: list[Callable[[], object]] = []
        self._running: set[Future[Any]] = set()  # itself, and the tasks that it started
        tasks = (*_tasks.get(), self)
        for task in tasks:
            task._running.add(self._result)
        threading.Thread(target=self._run, args=(step, tasks), daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended."""
        return bool(wait([self._result], seconds).done)

    def result(self) -> T:
        return self._result.result()

    def cancel(self) -> None:
        """Stop it, and the tasks that it started."""
        self._is_cancelled = True
        for interrupt in self._interrupts.copy():
            interrupt()
        wait(self._running.copy(), _UNWIND_SECONDS)

    def _run(self, step: Callable[[], T], tasks: tuple["Task[Any]", ...]) -> None:
        _tasks.set(tasks)
        try:
            self._result.set_result(step())
        except BaseException as error:
            self._result.set_exception(error)
        for task in tasks:
            task._running.discard(self._result)


def checkpoint() -> None:
    if any(task._is_cancelled for task in _tasks.get()):
        raise Cancelled


@contextmanager
def on_cancel(interrupt: Callable[[], object]) -> Iterator[None]:
    """Another thread calls `interrupt` to end the block's wait. The block then raises Cancelled."""
    tasks = _tasks.get()
    for task in tasks:
        task._interrupts.append(interrupt)
    try:
        checkpoint()
        yield
    finally:
        for task in tasks:
            task._interrupts.remove(interrupt)
        checkpoint()


def thread_pool(size: int) -> ThreadPoolExecutor:
    """Its work is cancelled with the caller's."""
    return ThreadPoolExecutor(size, initializer=_tasks.set, initargs=(_tasks.get(),))


def within(seconds: float, what: str, step: Callable[[], T]) -> T:
    """Run `step`, or cancel it and raise CacheError."""
    task = Task(step)
    if task.wait(seconds):
        return task.result()
    task.cancel()
    checkpoint()
    raise CacheError(Reason.CACHE_UNAVAILABLE, f"{what} took more than {seconds:g} s")
