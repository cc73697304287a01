"""Telling of a start: in the report's file, and to the cache service."""

import json
import threading
import time
from pathlib import Path

from warmstart_agent.settings import Settings
from warmstart_core.formats.phases import Phases, checked_phases
from warmstart_core.formats.report import Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say

_POD_WAIT_SECONDS = 10  # the operator may be down
_SAME_START_SECONDS = 30
# A miss for want of the service is the one that most needs counting, once the service is back.
_PAUSES = (1, 2, 4, 8, 15, 30, *[60] * 60)


class Reporter:
    def __init__(self, settings: Settings, report: Report) -> None:
        self._settings, self._report = settings, report
        self._began = time.time() - (report.ready_seconds or 0)
        self._writing, self._tried = threading.Lock(), threading.Event()

    def announce(self) -> None:
        """Nothing here waits: the rest is done on a thread."""
        self.write()
        threading.Thread(target=self._complete_and_send, daemon=True).start()

    def write(self) -> None:
        with self._writing:
            self._report.write(self._settings.report)

    def wait_for_first_try(self) -> None:
        self._tried.wait(ANSWER_SECONDS)

    def _complete_and_send(self) -> None:
        if (file := self._settings.pod_phases) and self._report.ready_seconds is not None:
            self._report.pod_phases = pod_phases(file, self._began)
            self.write()
        for pause in _PAUSES:
            try:
                self._settings.store.send_report(self._report.encode())
                return
            except CacheError as error:
                if error.reason is not Reason.CACHE_UNAVAILABLE:
                    say(f"the cache service did not take the report: {error}")
                    return
            finally:
                self._tried.set()
            time.sleep(pause)


def pod_phases(file: Path, began: float) -> Phases:
    """The operator puts them on the pod. They are not a restarted container's."""
    give_up = time.monotonic() + _POD_WAIT_SECONDS
    try:
        while not (text := file.read_bytes()) and time.monotonic() < give_up:
            time.sleep(0.2)
        noted = json.loads(text)
        is_ours = abs(noted["started"] - began) < _SAME_START_SECONDS
        return checked_phases(noted["phases"]) if is_ours else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}
