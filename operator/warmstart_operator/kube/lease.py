"""Which replica reconciles. The client's own election raises when the API server goes away."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model.spec import Object

_SECONDS = 12
_ACTING_SECONDS = 9  # the holder stops well before another may begin
_LOOK_SECONDS = 1.5

_log = logging.getLogger(__name__)


class Lease:
    def __init__(self, cluster: Cluster, place: tuple[str, str] | None) -> None:
        """With no place, this is the only replica."""
        self._cluster, self._place, self.identity = cluster, place, socket.gethostname()
        self._until = -math.inf if place else math.inf
        self._seen = ("", 0.0)  # its version, and since when by our own clock
        self._lock, self._has_left, self._was_held = threading.Lock(), False, False
        self.when_won: list[Callable[[], object]] = []
        self.when_lost: list[Callable[[], object]] = []

    def is_held(self) -> bool:
        return time.monotonic() < self._until

    def start(self) -> None:
        if self._place:
            loop = Periodic("holding the lease", self.look, _LOOK_SECONDS)
            loop.wake()
            loop.start()

    def look(self) -> None:
        began = time.monotonic()
        try:
            with self._lock:
                if not self._has_left and self._take():
                    self._was_held &= self.is_held()
                    self._until = began + _ACTING_SECONDS
        finally:
            if (is_held := self.is_held()) != self._was_held and not self._has_left:
                self._was_held = is_held
                _log.info("this replica %s", "reconciles" if is_held else "stands by")
                for step in self.when_won if is_held else self.when_lost:
                    step()

    def leave(self) -> None:
        """So that the other replica need not wait it out."""
        with self._lock, suppress(Exception):
            self._has_left, self._until = True, -math.inf
            lease = self._place and self._cluster.get("Lease", *self._place)
            if lease and lease["spec"].get("holderIdentity") == self.identity:
                self._cluster.set_if_unchanged(lease, {"/spec/holderIdentity": ""})

    def _take(self) -> bool:
        assert self._place
        lease = self._cluster.get("Lease", *self._place)
        if lease and not self._is_free(lease):
            return False
        renewed = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": _SECONDS,
            "renewTime": renewed,
        }
        try:
            if lease:
                self._cluster.set_if_unchanged(lease, {"/spec": spec})
            else:
                metadata = dict(zip(("namespace", "name"), self._place, strict=True))
                kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
                self._cluster.create(kind | {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def _is_free(self, lease: Object) -> bool:
        if (version := lease["metadata"]["resourceVersion"]) != self._seen[0]:
            self._seen = version, time.monotonic()
        is_ours = lease["spec"].get("holderIdentity", "") in ("", self.identity)
        return is_ours or time.monotonic() - self._seen[1] > _SECONDS
