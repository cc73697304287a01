"""Asking Kubernetes so that a slow or absent API server holds up only those who are new."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import TLRUCache

from warmstart_server.backends.kube import CONNECTIONS, AwayError

TRUST_SECONDS = 60  # how long a revoked token or role goes on working, while Kubernetes answers
_PATIENCE_SECONDS = 1  # for a new answer, where there is an old one
_WAIT_SECONDS = 10  # an agent has given up by then
_PASSED, _REFUSED = 50_000, 2048

T = TypeVar("T")


@dataclass(frozen=True)
class _Answer(Generic[T]):
    value: T
    at: float
    until: float


@dataclass
class _Question:
    began: float
    wanted_at: float
    done: "Future[None]"
    error: Exception | None = None


class Reviews(Generic[T]):
    """Each is asked once at a time, on threads of their own. A false answer is a refusal."""

    def __init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(CONNECTIONS), threading.Lock()
        # Apart, so that made-up tokens cannot push out real ones.
        self._passed, self._refused = (
            TLRUCache[object, _Answer[T]](size, lambda _, answer, __: answer.until, time.time)
            for size in (_PASSED, _REFUSED)
        )
        self._asking: dict[object, _Question] = {}

    async def answer(self, name: object, ask: Callable[[], T], until: float) -> T:
        """What has passed stands until that time, should there be no newer answer."""
        question, seconds = self._begin(name, ask, until)
        if question and seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(question.done)), seconds)
        return self._last(name, question)

    def answer_on_a_thread(self, name: object, ask: Callable[[], T], until: float) -> T:
        question, seconds = self._begin(name, ask, until)
        if question and not self._known(name):  # or this may be the event loop
            with suppress(TimeoutError):
                question.done.result(seconds)
        return self._last(name, question)

    def _known(self, name: object) -> _Answer[T] | None:
        with self._lock:
            return self._refused.get(name) or self._passed.get(name)

    def _begin(
        self, name: object, ask: Callable[[], T], until: float
    ) -> tuple[_Question | None, float]:
        """With the seconds for which to wait."""
        known, now = self._known(name), time.time()
        if known and now - known.at < TRUST_SECONDS:
            return None, 0
        with self._lock:
            if not (question := self._asking.get(name)):
                question = self._asking[name] = _Question(now, now, Future())
                self._pool.submit(self._ask, name, question, ask, until)
            question.wanted_at = now
        return question, question.began + _PATIENCE_SECONDS - now if known else _WAIT_SECONDS

    def _ask(self, name: object, question: _Question, ask: Callable[[], T], until: float) -> None:
        try:
            if time.time() - question.wanted_at < _WAIT_SECONDS:
                self._keep(name, ask(), until)
        except Exception as error:
            question.error = error
        finally:
            with self._lock:
                del self._asking[name]
            question.done.set_result(None)

    def _keep(self, name: object, value: T, until: float) -> None:
        now = time.time()
        with self._lock:
            self._passed.pop(name, None)
            until = (until if value else 0) or now + TRUST_SECONDS
            (self._passed if value else self._refused)[name] = _Answer(
                value, now, max(until, now + 1)
            )

    def _last(self, name: object, question: _Question | None) -> T:
        if known := self._known(name):
            return known.value
        raise (question and question.error) or AwayError("Kubernetes is slow to answer")
