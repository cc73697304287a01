"""A client of Redis or Valkey, alone, as a cluster or through Sentinel."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import MovedError, RedisClusterException
from redis.retry import Retry

_TIMEOUT_SECONDS = 0.5
_REST_SECONDS = 5  # after a failure, so that look-ups do not each wait for a time-out
_SENTINEL_PORT = 26379

_log = logging.getLogger(__name__)

T = TypeVar("T")


class Client:
    """A cluster's address looks like any other, so its first redirection is what tells."""

    def __init__(self, node: redis.Redis, cluster: Callable[[], Any] | None = None) -> None:
        self._server: Any = node
        self._cluster = cluster

    def run(self, command: Callable[[Any], T]) -> T:
        server = self._server
        try:
            return command(server)
        except MovedError:
            if self._cluster is None:
                raise
            if self._server is server:
                self._server = self._cluster()
            return command(self._server)


class Shared:
    """What replicas share through Redis. It is never the truth, so trouble gives None."""

    def __init__(self, client: Client, scope: str, failed: Callable[[], object]) -> None:
        """`scope` names the store, so that services with different buckets can share one Redis."""
        self._client, self._prefix, self._failed = client, f"warmstart:v1:{scope}:", failed
        self._rests_until = 0.0

    def get(self, name: str) -> bytes | None:
        return self._try(lambda server: server.get(self._prefix + name))

    def set(self, name: str, value: bytes, seconds: float, only_if_absent: bool = False) -> None:
        options = {"ex": max(int(seconds), 1), "nx": only_if_absent}
        self._try(lambda server: server.set(self._prefix + name, value, **options))

    def set_all(self, names: list[str], value: str, seconds: int) -> None:
        def send(server: Any) -> None:
            with server.pipeline(transaction=False) as batch:
                for name in names:
                    batch.set(self._prefix + name, value, ex=seconds)
                batch.execute()

        self._try(send)

    def delete(self, name: str) -> bool:
        """Even during a rest, since what stays would be believed."""
        return self._try(lambda server: server.delete(self._prefix + name), True) is not None

    def fields(self, name: str) -> dict[str, str] | None:
        found = self._try(lambda server: server.hgetall(self._prefix + name))
        return found and {k.decode("latin-1"): v.decode("latin-1") for k, v in found.items()}

    def set_field(self, name: str, field: str, value: str, only_if_absent: bool = False) -> bool:
        def send(server: Any) -> Any:
            return (server.hsetnx if only_if_absent else server.hset)(
                self._prefix + name, field, value
            )

        return self._try(send) is not None

    def drop_fields(self, name: str, fields: list[str]) -> None:
        if fields:
            self._try(lambda server: server.hdel(self._prefix + name, *fields))

    def _try(self, command: Callable[[Any], T], is_vital: bool = False) -> T | None:
        try:
            if is_vital or time.monotonic() > self._rests_until:
                return self._client.run(command)
        except (redis.RedisError, RedisClusterException, OSError) as error:
            if not isinstance(error, redis.ResponseError):
                self._rests_until = time.monotonic() + _REST_SECONDS
            self._failed()
            _log.warning("going on without the index: %s", error)
        return None


def connect(
    address: str, password: str | None, sentinel_password: str | None, ca_file: Path | None
) -> Client:
    """Raises ValueError. Nothing is sent until the first command."""
    scheme, _, rest = (address if "://" in address else f"redis://{address}").partition("://")
    options: dict[str, Any] = {
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        # Once more, since a kept connection dies with a restart or a failover.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
    }
    if scheme.startswith("rediss"):
        options |= {"ssl_ca_certs": ca_file and str(ca_file), "ssl_check_hostname": True}
    elif ca_file:
        raise ValueError("with a CA, it must begin with rediss")
    if scheme not in ("redis+sentinel", "rediss+sentinel"):
        url, options["password"] = f"{scheme}://{rest}", password
        # The address stays in use, since in Kubernetes the nodes' own change.
        lasting = {"dynamic_startup_nodes": False, "require_full_coverage": False}
        cluster = partial(redis.RedisCluster.from_url, url, **lasting, **options)
        return Client(redis.Redis.from_url(url, **options), cluster)
    if scheme.startswith("rediss"):
        options["ssl"] = True
    hosts, _, path = rest.partition("/")
    login, _, hosts = hosts.rpartition("@")
    user, _, given_password = map(unquote, login.partition(":"))
    master, _, database = path.partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not master or not all(place.hostname for place in places):
        raise ValueError("Sentinel's form is redis+sentinel://HOST:PORT,HOST:PORT/MASTER")
    sentinel = redis.Sentinel(
        [(str(place.hostname), place.port or _SENTINEL_PORT) for place in places],
        sentinel_kwargs=options | {"password": sentinel_password},
    )
    client: redis.Redis = sentinel.master_for(
        master,
        db=int(database or 0),
        username=user or None,
        password=given_password or password,
        **options,
    )
    return Client(client)
