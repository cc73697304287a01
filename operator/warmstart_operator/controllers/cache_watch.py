"""Noticing that a revision's entries have left the cache, or do not fit its pods.

The service is asked on a thread of its own, so that a slow one holds up no reconcile.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from warmstart_core.formats.report import Outcome
from warmstart_core.store import SEARCH_SECONDS
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import pool, weights
from warmstart_operator.model.job_result import State
from warmstart_operator.model.starts import Start
from warmstart_operator.model.state import Revision

_LOOK_SECONDS = 30
_A_PREWARM_MENDS = (Reason.NO_ENTRY, Reason.QUARANTINED, Reason.CORRUPT_ENTRY, Reason.UNTRUSTED)

_log = logging.getLogger(__name__)


@dataclass
class _Watched:
    holders: list[str]
    jobs: list[str]  # an answer from before these had ended would say nothing
    keys: dict[str, bool] | None = None  # whether each that they have used has an entry


class CacheWatch:
    def __init__(self, client: HttpClient, changed: Callable[[Key], None]) -> None:
        self._client, self._changed = client, changed
        self._watched: dict[Key, _Watched] = {}
        self.loop = Periodic("looking at the cache", self._look, _LOOK_SECONDS)

    def forget(self, owner: Key) -> None:
        self._watched.pop(owner, None)

    def keys(self, owner: Key, revision: Revision, holders: list[str]) -> dict[str, bool] | None:
        """None until the service has been asked, and then the owner is woken."""
        jobs = [one.job for one in (*revision.pools, revision.weights_job) if one]
        watched = self._watched.get(owner)
        if not watched or (watched.holders, watched.jobs) != (holders, jobs):
            watched = self._watched[owner] = _Watched(holders, jobs)
        return watched.keys

    def forget_all(self) -> None:
        self._watched.clear()

    def cool(
        self, owner: Key, revision: Revision, holders: list[str], starts: list[Start], now: float
    ) -> None:
        """Turn warm pools cold if need be. Which pool a launch key is for is not known, so all."""
        pools, copied = revision.pools, revision.weights_job
        is_warm = any(one.state is State.WARM for one in pools)
        is_busy = any(one.state in (State.RUNNING, State.BLOCKED) for one in pools)
        if is_busy or not (is_warm or revision.weights):
            self.forget(owner)
            return
        keys = self.keys(owner, revision, holders)
        if copied and keys is not None:
            revision.weights_job = weights.as_stored(copied, revision.weights, keys)
        if not is_warm:
            return
        warm_since = max(one.ended_at for one in pools)
        own = [one for one in starts if one.holder in holders and one.began > warm_since]
        if why := _lost(revision, keys) or _missed(own):
            revision.pools = [
                pool.gone_cold(one, *why, now) if one.state is State.WARM else one for one in pools
            ]

    def _look(self) -> None:
        by_namespace: dict[str, dict[Key, _Watched]] = defaultdict(dict)
        for owner, watched in self._watched.copy().items():
            by_namespace[owner[0]][owner] = watched
        for namespace, own in by_namespace.items():
            path = f"namespaces/{namespace}/holders"
            asked = [holder for one in own.values() for holder in one.holders]
            try:
                found = self._client.call("POST", path, {"holders": asked}, SEARCH_SECONDS)
            except CacheError as error:  # an outage says nothing of what the cache holds
                _log.warning("cannot ask for the entries of %s: %s", namespace, error)
                continue
            for owner, watched in own.items():
                keys = {key: has for one in watched.holders for key, has in found[one].items()}
                if keys != watched.keys:
                    watched.keys = keys
                    self._changed(owner)


def _lost(revision: Revision, keys: dict[str, bool] | None) -> tuple[str, str] | None:
    """Each loss counts once, since no pool may cover the hardware that a key was for."""
    if keys is None:
        return None
    before = keys if revision.warm_keys is None else revision.warm_keys
    revision.warm_keys = sorted(key for key in keys if keys[key])
    if lost := sorted(set(before) - set(revision.warm_keys)):
        return pool.ENTRY_LOST, f"launch key {lost[0][:12]} has lost its entry"
    return None


def _missed(starts: list[Start]) -> tuple[str, str] | None:
    for start in starts:
        if start.report.outcome is Outcome.MISS and start.report.reason in _A_PREWARM_MENDS:
            return pool.PODS_MISS, f"pod {start.pod} found no entry: {start.message}"
    return None
