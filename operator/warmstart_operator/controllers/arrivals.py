"""The starts that have reported, until their resource's status has them."""

import threading
from collections.abc import Callable

from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model.starts import Start


class Arrivals:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake, self._lock = wake, threading.Lock()
        self._arrived: dict[Key, list[Start]] = {}

    def add(self, owner: Key, start: Start) -> None:
        with self._lock:
            self._arrived.setdefault(owner, []).append(start)
        self._wake(owner)

    def of(self, owner: Key) -> list[Start]:
        with self._lock:
            return list(self._arrived.get(owner, ()))

    def recorded(self, owner: Key, starts: list[Start]) -> None:
        with self._lock:
            if rest := self._arrived.pop(owner, [])[len(starts) :]:
                self._arrived[owner] = rest
