"""A limit on a whole step. Socket time-outs alone miss slow DNS, a trickle and a stuck mount."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from warmstart_agent.errors import CacheError, Reason

T = TypeVar("T")


def within(seconds: float, what: str, step: Callable[[], T]) -> T:
    """Run `step`, or give up on it: it is left to end by itself, in a daemon thread."""
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(step())
        except BaseException as error:
            result.set_exception(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(seconds)
    if not result.done():
        raise CacheError(Reason.CACHE_UNAVAILABLE, f"{what} took more than {seconds:g} s")
    return result.result()
