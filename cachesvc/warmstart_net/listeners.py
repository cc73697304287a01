"""Opening a port, for a server or for its metrics."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from warmstart_core.util.errors import CommandError, cause

EVERYWHERE = "*"  # of both families, where the machine has IPv6


def address_of(host: str, port: int) -> str:
    if host == EVERYWHERE:
        return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    with _opening(host, port):
        return str(socket.getaddrinfo(host, port, _family(host))[0][4][0])


def listen(host: str, port: int) -> socket.socket:
    address = address_of(host, port)
    both = host == EVERYWHERE and ":" in address
    with _opening(host, port):
        return socket.create_server((address, port), family=_family(address), dualstack_ipv6=both)


def serve_metrics(host: str, port: int, registry: CollectorRegistry) -> None:
    with _opening(host, port):
        start_http_server(port, address_of(host, port), registry)


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@contextmanager
def _opening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise CommandError(f"cannot listen on {host} port {port}: {cause(error)}") from None
