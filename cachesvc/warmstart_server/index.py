"""The Redis index. The bucket is the truth, so trouble here only makes a look-up slower."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from warmstart_agent.errors import CacheError
from warmstart_agent.manifest import Manifest
from warmstart_server.metrics import Metrics

# Bounds how long a write that Redis missed, or a change made in the bucket, goes unseen.
_TRUST_SECONDS = 300
_TIMEOUT_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Index:
    def __init__(self, url: str, password: str | None, scope: str, metrics: Metrics) -> None:
        """`scope` names the store, so that services with different buckets can share one Redis."""
        self._scope, self._metrics = scope, metrics
        self._redis = redis.Redis.from_url(
            url,
            password=password,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )

    def get(self, namespace: str, launch_key: str) -> Manifest | None:
        with self._optional():
            if isinstance(data := self._redis.get(self._name(namespace, launch_key)), bytes):
                manifest = Manifest.decode(data)
                if (manifest.namespace, manifest.launch_key) == (namespace, launch_key):
                    return manifest
        return None

    def put(self, manifest: Manifest, *, replace: bool) -> None:
        name = self._name(manifest.namespace, manifest.launch_key)
        with self._optional():
            if replace:  # a full Redis refuses the write, but not this
                self._redis.delete(name)
            self._redis.set(name, manifest.encode(), ex=_TRUST_SECONDS, nx=not replace)

    def drop(self, namespace: str, launch_key: str) -> None:
        with self._optional():
            self._redis.delete(self._name(namespace, launch_key))

    def _name(self, namespace: str, launch_key: str) -> str:
        return f"warmstart:v1:{self._scope}:{namespace}:keys:{launch_key}"

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, CacheError) as error:
            self._metrics.errors.labels("index").inc()
            _log.warning("going on without the index: %s", error)
