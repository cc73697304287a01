"""A limit on a whole step. Socket time-outs alone miss slow DNS, a trickle and a stuck mount."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from warmstart_core.util.errors import CacheError, Reason

T = TypeVar("T")


def in_background(step: Callable[[], T]) -> Future[T]:
    """On a daemon thread: an executor's would keep the process from ending."""
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(step())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return result


def within(seconds: float, what: str, step: Callable[[], T]) -> T:
    """Run `step`, or give up on it: it is left to end by itself."""
    result = in_background(step)
    if not wait([result], seconds).done:
        raise CacheError(Reason.CACHE_UNAVAILABLE, f"{what} took more than {seconds:g} s")
    return result.result()
