"""Keys made at run time and kept in a Secret, and the CA published in a ConfigMap.

The chart renders both objects empty, so it is the same at every render and the service needs no
right to create anything.
"""

import base64
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from warmstart_net.certificates import Pair, current_ca, current_server
from warmstart_server.backends.kube import ConflictError, Kube
from warmstart_server.security.signing import new_key

_SIGNING_KEYS, _CA, _EARLIER_CA = "signing-keys", "ca.pem", "earlier-ca.pem"
_SPREADING = timedelta(minutes=10)  # for a ConfigMap to reach every pod's disk, with room to spare


class ClusterKeys:
    def __init__(self, kube: Kube, name: str) -> None:
        self._kube, self._name = kube, name
        self._known: dict[str, bytes] = {}
        self._server: Pair | None = None

    def signing_keys(self) -> str:
        return self._kept(_SIGNING_KEYS, lambda kept: kept or new_key().encode()).decode()

    def server_pem(self) -> bytes:
        now = datetime.now(UTC)
        ca = Pair.read(
            self._kept(_CA, lambda kept: current_ca(Pair.read(kept) if kept else None, now).pem)
        )
        # A new CA is first only trusted, then used too, and then the earlier one is dropped.
        age = now - ca.issued_at
        kept = self._kept(
            _EARLIER_CA, lambda kept: kept if kept and age < 2 * _SPREADING else ca.pem
        )
        earlier = Pair.read(kept)
        self.publish_ca(b"".join(dict.fromkeys([ca.public_pem, earlier.public_pem])).decode())
        ca = earlier if age < _SPREADING else ca
        service = f"{self._name}.{self._kube.namespace}"
        names = [self._name, service, f"{service}.svc", f"{service}.svc.cluster.local"]
        self._server = current_server(self._server, ca, names, now)
        return self._server.pem

    def publish_ca(self, pem: str) -> None:
        published = self._kube.get("configmaps", f"{self._name}-ca")
        if published.get("data") != {"ca.crt": pem}:
            try:
                self._kube.update("configmaps", published | {"data": {"ca.crt": pem}})
            except ConflictError:
                self.publish_ca(pem)

    def _kept(self, field: str, renewed: Callable[[bytes], bytes]) -> bytes:
        """A field that a sync has dropped is put back. One that was set empty is made anew."""
        secret = self._kube.get("secrets", self._name)
        data = secret.get("data") or {}
        stored = base64.b64decode(data[field] or "") if field in data else None
        value = renewed(self._known.get(field, b"") if stored is None else stored)
        if value != stored:
            changed = data | {field: base64.b64encode(value).decode()}
            try:
                self._kube.update("secrets", secret | {"data": changed})
            except ConflictError:
                return self._kept(field, renewed)
        self._known[field] = value
        return value
