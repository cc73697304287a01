"""Taking the reports of starts. Any pod may send any number, so each start counts once."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import replace

from cachetools import TTLCache

from warmstart_core.formats import layout
from warmstart_core.formats.report import Report, now
from warmstart_core.store.bucket import Bucket, read_small, write_small
from warmstart_core.util.digests import digest
from warmstart_server.catalog.locks import Locks
from warmstart_server.metrics.starts import StartMetrics

_SHORTEST_SECONDS = 10  # between two starts of one pod, as the kubelet's back-off is
_RESENT, _RESENT_SECONDS = 10_000, 3600


class Reports:
    def __init__(self, bucket: Bucket, metrics: StartMetrics) -> None:
        self._bucket, self._metrics, self._locks = bucket, metrics, Locks()
        self._seen: TTLCache[str, bool] = TTLCache(_RESENT, _RESENT_SECONDS)
        self._seeing = threading.Lock()

    def take(self, namespace: str, pod_uid: str | None, sent: Report) -> None:
        name, report = (
            digest([namespace, sent.document()]),
            replace(sent.within_bounds(), time=now()),
        )
        is_new = self._keep(namespace, pod_uid, name, report) if pod_uid else self._is_new(name)
        if is_new and not report.phase:
            self._metrics.count(report)

    def _is_new(self, name: str) -> bool:
        with self._seeing:
            is_new, self._seen[name] = name not in self._seen, True
        return is_new

    def _keep(self, namespace: str, pod_uid: str, name: str, report: Report) -> bool:
        """For the operator. The token names the pod, so a reader cannot fill the bucket.

        Returns whether the pod can have started again since the last report that counted.
        """
        place, counted_at = layout.report(namespace, pod_uid), 0.0
        with self._locks.of(place):
            with suppress(ValueError, LookupError, TypeError):
                last = json.loads(read_small(self._bucket, place) or b"")
                if last["sent"] == name:  # the agent did not get our answer
                    return False
                counted_at = float(last["counted_at"])
            counts = time.time() - counted_at >= max(report.ready_seconds or 0, _SHORTEST_SECONDS)
            if report.phase and not counts:  # its start's whole report has overtaken it
                return False
            counts &= not report.phase
            ours = {"sent": name, "counted_at": time.time() if counts else counted_at}
            write_small(self._bucket, place, json.dumps(report.document() | ours).encode())
        return counts
