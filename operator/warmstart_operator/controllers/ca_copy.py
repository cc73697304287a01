"""Copying the cache service's CA to the namespaces whose pods need it."""

import logging
import time
from contextlib import suppress

from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names

_TRUST_SECONDS = 10  # a namespace's resources share one look
_FOLLOW_SECONDS = 10
_FORGET_SECONDS = 900  # a namespace that still has a resource is asked for more often

_log = logging.getLogger(__name__)


class CaCopier:
    def __init__(self, cluster: Cluster, namespace: str, name: str) -> None:
        """The service publishes its CA in this ConfigMap. The copies have the same name."""
        self._cluster, self._home, self._name = cluster, namespace, name
        self._copies: dict[str, tuple[str | None, float]] = {}  # each one's CA, and when asked

    def read(self) -> str:
        """Raises ValueError until the service has published it."""
        published = self._cluster.get("ConfigMap", self._home, self._name) or {}
        if names.CA_FILE not in published.get("data", {}):
            raise ValueError(f"the ConfigMap {self._home}/{self._name} does not have it yet")
        return str(published["data"][names.CA_FILE])

    def start(self) -> None:
        Periodic("copying the cache's CA", self._follow, _FOLLOW_SECONDS).start()

    def copy_to(self, namespace: str) -> None:
        """Without the CA pods compile, so a failure here must not hold a rollout."""
        copied, at = self._copies.get(namespace, (None, 0.0))
        if copied is None or time.monotonic() - at > _TRUST_SECONDS:
            self._copies[namespace] = (self._try_to_copy(namespace), time.monotonic())

    def _follow(self) -> None:
        """Passes on a new CA at once, and tries failed copies again."""
        with suppress(ApiError, ValueError):  # the reconciles report that
            current = self.read()
            for namespace, (copied, at) in self._copies.copy().items():
                if time.monotonic() - at > _FORGET_SECONDS:
                    del self._copies[namespace]
                elif copied != current:
                    self._copies[namespace] = (self._try_to_copy(namespace), at)

    def _try_to_copy(self, namespace: str) -> str | None:
        try:
            self._copy(namespace, {names.CA_FILE: (current := self.read())})
        except (ApiError, ValueError) as error:
            _log.warning("cannot give %s the cache's CA: %s", namespace, error)
            return None
        return current

    def _copy(self, namespace: str, data: dict[str, str]) -> None:
        ours = {names.MANAGED_BY_LABEL: names.MANAGER}
        copy = self._cluster.get("ConfigMap", namespace, self._name)
        if copy and copy.get("data") == data:
            return
        if copy and not ours.items() <= copy["metadata"].get("labels", {}).items():
            raise ValueError(f"its ConfigMap {self._name} is not ours")
        metadata = {"name": self._name, "namespace": namespace, "labels": ours}
        self._cluster.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        )
