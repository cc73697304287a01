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
    def __init__(self, step: Callable[[str, str], float | None]) -> None:
        self._step = step
        self._threads = ThreadPoolExecutor(_WORKERS)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._slots = asyncio.Semaphore(_WORKERS)
        self._workers: dict[Key, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def wake_from_thread(self, key: Key) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self.wake, key)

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
