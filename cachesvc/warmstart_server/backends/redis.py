"""A client of Redis or Valkey, reached directly or through Sentinel."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

_TIMEOUT_SECONDS = 0.5
_SENTINEL_PORT = 26379


def connect(
    address: str, password: str | None, sentinel_password: str | None, ca_file: Path | None
) -> redis.Redis:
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
        return redis.Redis.from_url(f"{scheme}://{rest}", password=password, **options)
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
    return client
