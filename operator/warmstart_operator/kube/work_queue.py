"""Runs one step at a time for each object, and tries failed ones again."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

Key = tuple[str, str]  # a namespace and a name

_WORKERS = 8
_LONGEST_BACKOFF_SECONDS = 30

_log = logging.getLogger(__name__)


class WorkQueue:
    def __init__(
        self, step: Callable[[str, str], float | None], may_work: Callable[[], bool] = lambda: True
    ) -> None:
        self._step, self._may_work = step, may_work
        self._put_off: set[Key] = set()
        self._threads = ThreadPoolExecutor(_WORKERS)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._slots = asyncio.Semaphore(_WORKERS)
        self._workers: dict[Key, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def wake_from_thread(self, key: Key) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self.wake, key)

    def resume(self) -> None:
        """From any thread, once it may work."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._wake_those_put_off)

    def _wake_those_put_off(self) -> None:
        while self._put_off:
            self.wake(self._put_off.pop())

    def wake(self, key: Key) -> None:
        self._loop = asyncio.get_running_loop()
        if key in self._workers:
            self._workers[key][0].set()
        else:
            woken = asyncio.Event()
            self._workers[key] = (woken, asyncio.create_task(self._work(key, woken)))

    async def _work(self, key: Key, woken: asyncio.Event) -> None:
        backoff = 0.25
        while True:
            try:
                async with self._slots:
                    woken.clear()
                    if not self._may_work():
                        self._put_off.add(key)
                        del self._workers[key]
                        return
                    delay = await asyncio.wrap_future(self._threads.submit(self._step, *key))
                backoff = 0.25
            except Exception as error:
                delay = backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
                _log.warning("%s/%s: %r; trying again in %g s", *key, error, delay)
            if delay is None and not woken.is_set():
                del self._workers[key]
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), delay)
