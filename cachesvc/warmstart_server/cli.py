"""`warmstart server`."""

import argparse
import logging
import os
import socket
from pathlib import Path

import uvicorn

from warmstart_agent.digests import digest
from warmstart_agent.errors import CommandError, cause
from warmstart_agent.files import check_writable
from warmstart_agent.options import Parser, port
from warmstart_agent.settings import default_store_folder
from warmstart_agent.store.bucket import Bucket
from warmstart_agent.store.folder import Folder
from warmstart_server.app import create_app
from warmstart_server.catalog import Catalog
from warmstart_server.index import Index
from warmstart_server.metrics import Metrics
from warmstart_server.s3 import S3Bucket

_DESCRIPTION = """Serve the cache over HTTP.

S3 credentials come from boto3's usual chain, and Redis's password from WARMSTART_REDIS_PASSWORD.

examples:
  warmstart server
  warmstart server --store s3://my-bucket/warmstart --redis redis://redis:6379"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    metrics = Metrics()
    bucket = _bucket(options)
    app = create_app(Catalog(bucket, _index(options, metrics), metrics), metrics)
    listener = _listen(options.host, options.port)
    logging.info("serving %s on %s port %d", bucket, options.host, options.port)
    config = uvicorn.Config(app, access_log=False, log_config=None, timeout_graceful_shutdown=20)
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser("server", _DESCRIPTION)
    parser.option(
        "--store",
        "DIR|s3://BUCKET[/PREFIX]",
        "where entries are kept",
        default=str(default_store_folder()),
    )
    parser.option("--s3-endpoint", "URL", "an S3-compatible server; by default, AWS")
    parser.option("--s3-region", "NAME", "the bucket's region")
    parser.option("--redis", "URL", "the index; without one, every look-up reads the store")
    parser.option("--host", "ADDRESS", "where to listen; * for every address", default="127.0.0.1")
    parser.option("--port", "PORT", "the port to listen on", type=port, default=8470)
    return parser


def _bucket(options: argparse.Namespace) -> Bucket:
    scheme, separator, rest = options.store.partition("://")
    if not separator:
        return _folder(Path(os.path.expanduser(options.store)).absolute())
    name, _, prefix = rest.partition("/")
    if scheme != "s3" or not name:
        raise CommandError(
            f"--store {options.store!r} is neither a folder nor s3://BUCKET[/PREFIX]"
        )
    try:
        return S3Bucket(name, prefix, options.s3_endpoint, options.s3_region)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot set up the S3 client: {cause(error)}") from None


def _folder(root: Path) -> Folder:
    try:
        check_writable(root)
    except OSError as error:
        raise CommandError(f"cannot write to the store {root}: {cause(error)}") from None
    return Folder(root)


def _index(options: argparse.Namespace, metrics: Metrics) -> Index | None:
    if not options.redis:
        return None
    url = options.redis if "://" in options.redis else f"redis://{options.redis}"
    password = os.environ.get("WARMSTART_REDIS_PASSWORD") or None
    try:
        return Index(url, password, digest([options.s3_endpoint, options.store])[:12], metrics)
    except ValueError as error:
        raise CommandError(f"the Redis address is malformed: {cause(error)}") from None


def _listen(host: str, number: int) -> socket.socket:
    try:
        if host == "*":  # every address, of both families where the machine has IPv6
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(("", number), family=family, dualstack_ipv6=both)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, number), family=family)
    except OSError as error:
        raise CommandError(f"cannot listen on {host} port {number}: {cause(error)}") from None
