"""Keeping a ConfigMap in each namespace whose pods need it: the cache's CA, or the agent."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object

_TRUST_SECONDS = 10  # a namespace's resources share one look
_FOLLOW_SECONDS, _LOOK_SECONDS = 10, 600
_THREADS = 8
_FORGET_SECONDS = 900  # a namespace that still needs it is asked for more often

_log = logging.getLogger(__name__)


class PublishedCa:
    """Read now and then, and not for each call to the service."""

    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        self._read, self._last = partial(_read_ca, cluster, namespace, name), ""

    def start(self) -> None:
        Periodic("reading the service's CA", self._refresh, _TRUST_SECONDS).start()

    def __call__(self) -> str:
        return self._last or self._refresh()

    def _refresh(self) -> str:
        self._last = self._read()
        return self._last


def _read_ca(cluster: Cluster, namespace: str, name: str) -> str:
    """Raises ValueError until the service has published it."""
    published = cluster.get("ConfigMap", namespace, name) or {}
    if names.CA_FILE not in published.get("data", {}):
        raise ValueError(f"the ConfigMap {namespace}/{name} does not have it yet")
    return str(published["data"][names.CA_FILE])


class Copier:
    def __init__(self, cluster: Cluster, name: str, read: Callable[[], Object]) -> None:
        """`read` gives the fields that each copy is to have, or raises ValueError."""
        self._cluster, self.name, self._read = cluster, name, read
        self._copies: dict[str, tuple[Object | None, float]] = {}  # what each has, and when asked
        self.foreign: set[str] = set()  # the namespaces where its name has other contents
        self._threads, self._copying = ThreadPoolExecutor(_THREADS), dict[str, Future[None]]()
        self.needed_in: Callable[[], set[str]] = set  # though nobody asks

    def start(self) -> None:
        Periodic(f"copying {self.name}", self._follow, _FOLLOW_SECONDS).start()

    def copy_to(self, namespace: str) -> None:
        """Without it pods compile, so a failure here must hold nothing up."""
        copied, at = self._copies.get(namespace, (None, 0.0))
        if copied is None or time.monotonic() - at > _TRUST_SECONDS:
            self._copies[namespace] = (self._try_to_copy(namespace), time.monotonic())

    def copy_soon(self, namespace: str) -> Future[None] | None:
        """For one thread alone. Returns what to wait for, unless the namespace has had its copy."""
        copied, at = self._copies.get(namespace, (None, 0.0))
        if namespace not in self._copying and (
            copied is None or time.monotonic() - at > _TRUST_SECONDS
        ):
            self._copying[namespace] = copying = self._threads.submit(self.copy_to, namespace)
            copying.add_done_callback(lambda _: self._copying.pop(namespace))
        return None if copied else self._copying.get(namespace)

    def _follow(self) -> None:
        """Passes on a change at once, and tries failed copies again."""
        with suppress(ApiError, ValueError):  # copy_to reports that
            current = self._read()
            for namespace in self.needed_in():
                if (
                    time.monotonic() - self._copies.get(namespace, (None, -math.inf))[1]
                    > _LOOK_SECONDS
                ):
                    self.copy_to(namespace)
            for namespace, (copied, at) in self._copies.copy().items():
                if time.monotonic() - at > _FORGET_SECONDS:
                    del self._copies[namespace]
                elif copied != current:
                    self._copies[namespace] = (self._try_to_copy(namespace), at)

    def _try_to_copy(self, namespace: str) -> Object | None:
        try:
            self._copy(namespace, current := self._read())
        except (ApiError, ValueError) as error:
            _log.warning("cannot give %s the ConfigMap %s: %s", namespace, self.name, error)
            return None
        return current

    def _copy(self, namespace: str, fields: Object) -> None:
        ours = {names.MANAGED_BY_LABEL: names.MANAGER}
        copy = self._cluster.get("ConfigMap", namespace, self.name)
        # A key of someone else's would be mounted too, and might be a module that Python imports.
        wanted = {part: fields.get(part, {}) for part in ("data", "binaryData")}
        if copy is None:
            self.foreign.discard(namespace)
            metadata = {"name": self.name, "namespace": namespace, "labels": ours}
            self._cluster.apply(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata} | fields
            )
        elif any((copy.get(part) or {}) != wanted[part] for part in wanted):
            self.foreign.add(namespace)
            if not ours.items() <= copy["metadata"].get("labels", {}).items():
                raise ValueError("the one of that name is not ours")
            self._cluster.set(copy, {f"/{part}": wanted[part] for part in wanted})
        self.foreign.discard(namespace)
