"""Background work that is repeated for as long as the process lives."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from warmstart_core.util.errors import CacheError

_log = logging.getLogger(__name__)


@dataclass
class Periodic:
    what: str
    step: Callable[[], object]
    seconds: float
    retry_seconds: float | None = None  # after a failure; by default, `seconds`
    on_failure: Callable[[], object] = lambda: None
    _woken: threading.Event = field(default_factory=threading.Event, init=False)

    def start(self) -> None:
        threading.Thread(target=self._loop, daemon=True).start()

    def wake(self) -> None:
        """Take the next step early. One that is under way is followed by another."""
        self._woken.set()

    def _loop(self) -> None:
        self._woken.wait(self.seconds)
        while True:
            self._woken.clear()
            try:
                self.step()
            except Exception as error:
                self.on_failure()
                is_foreseen = isinstance(error, CacheError)
                _log.error("%s failed: %s", self.what, error, exc_info=not is_foreseen)
                time.sleep(self.retry_seconds or self.seconds)
            else:
                self._woken.wait(self.seconds)
