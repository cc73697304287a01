"""The Redis index. The bucket is the truth, so trouble here only makes a look-up slower."""

import logging
from collections.abc import Callable

from warmstart_core.formats.manifest import SHA256, Manifest
from warmstart_core.util.errors import CacheError, Reason
from warmstart_server.backends.redis import Shared
from warmstart_server.metrics import Metrics
from warmstart_server.security.signing import Keyring

# Bounds how long a publish that Redis missed, or a change made in the bucket, goes unseen.
_TRUST_SECONDS = 300

_log = logging.getLogger(__name__)


class Index:
    def __init__(self, redis: Shared, keyring: Keyring, metrics: Metrics) -> None:
        self._redis, self._keyring, self._metrics = redis, keyring, metrics

    def get(
        self, namespace: str, launch_key: str, decode: Callable[[bytes], Manifest]
    ) -> Manifest | None:
        data = self._redis.get(self._name(namespace, launch_key))
        if data is None:
            return None
        try:
            manifest_signature, _, text = data.partition(b"\n")
            manifest = decode(text)
            self._keyring.check(manifest, manifest_signature + b"\n")
            if (manifest.namespace, manifest.launch_key) != (namespace, launch_key):
                raise CacheError(Reason.UNTRUSTED, "it is for another namespace or launch key")
        except CacheError as error:
            self._metrics.rejections.labels("index").inc()
            _log.warning("dropping %s/%s from the index: %s", namespace, launch_key[:12], error)
            self.drop(namespace, launch_key)
            return None
        return manifest

    def key_of_graph(self, namespace: str, graph_signature: str) -> str | None:
        """Unsigned, since it is only a hint."""
        hint = self._redis.get(self._name(namespace, graph_signature, "graphs"))
        launch_key = hint.decode(errors="replace") if hint else ""
        return launch_key if SHA256.fullmatch(launch_key) else None

    def put_graphs(self, manifest: Manifest) -> None:
        if names := [self._name(manifest.namespace, one, "graphs") for one in manifest.signatures]:
            self._redis.set_all(names, manifest.launch_key, _TRUST_SECONDS)

    def refill(self, manifest: Manifest) -> None:
        """Never over a newer entry that was published meanwhile."""
        self._set(manifest, only_if_absent=True)

    def put(self, manifest: Manifest) -> None:
        self.drop(manifest.namespace, manifest.launch_key)  # a full Redis refuses only the write
        self._set(manifest, only_if_absent=False)

    def drop(self, namespace: str, launch_key: str) -> None:
        self._redis.delete(self._name(namespace, launch_key))

    def _set(self, manifest: Manifest, only_if_absent: bool) -> None:
        name = self._name(manifest.namespace, manifest.launch_key)
        signed = self._keyring.sign(manifest) + manifest.encode()
        self._redis.set(name, signed, _TRUST_SECONDS, only_if_absent)

    def _name(self, namespace: str, digest: str, table: str = "keys") -> str:
        # We sign what we index, so it must go with any key that may have vouched for it.
        return f"{self._keyring.name}:{namespace}:{table}:{digest}"
