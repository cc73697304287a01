"""`warmstart server`: putting the parts together."""

import logging
import os
import socket
from argparse import Namespace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from warmstart_core.admin import Policy
from warmstart_core.store.bucket import Bucket
from warmstart_core.store.folder import Folder
from warmstart_core.store.http import certificates
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CommandError, cause
from warmstart_core.util.files import check_writable, read_text
from warmstart_core.util.periodic import Periodic
from warmstart_core.util.redaction import redact_urls
from warmstart_core.util.user_dirs import owner_token_file
from warmstart_net.listeners import address_of, listen, serve_metrics
from warmstart_server.api import entry_routes
from warmstart_server.api.admin_routes import upkeep
from warmstart_server.api.app import create_app
from warmstart_server.api.report_routes import starts
from warmstart_server.api.uploads import Uploads
from warmstart_server.api.weights_routes import weights
from warmstart_server.backends import redis
from warmstart_server.backends.s3 import S3Bucket
from warmstart_server.catalog import Catalog
from warmstart_server.catalog.blob_cache import Downloads
from warmstart_server.catalog.presigning import Presigner
from warmstart_server.catalog.sharing import Sharing
from warmstart_server.catalog.usage import Usage
from warmstart_server.metrics import Metrics
from warmstart_server.options import parse
from warmstart_server.security import Trust
from warmstart_server.security.token_file import OwnerToken

_REFRESH_SECONDS = 5
_SURVEY_SECONDS, _RETRY_SECONDS = 600, 15
_THREADS = 64  # for downloads, beside those of uploads, which hold one each

_log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    bucket, metrics = _bucket(options), Metrics()
    trust = Trust(options, shared := _redis(options, metrics))
    policy = Policy(options.max_age, options.max_size, options.grace, options.weights_max_size)
    quota = _quota(options.namespace_quota, options.max_size)
    weights_quota = _quota(options.weights_namespace_quota, options.weights_max_size)
    catalog = Catalog(bucket, trust.keyring, shared, policy, quota, weights_quota, metrics)
    copies = 0 if isinstance(bucket, Folder) else options.blob_cache_size
    sharing = Sharing(catalog, options.shared_namespaces or [])
    usage = Usage(catalog.bucket, options.grace)
    routers = [
        entry_routes.reading(catalog, sharing, Downloads(catalog.store, copies), usage, metrics),
        entry_routes.writing(
            catalog, sharing, Uploads(options.max_blob_size, options.max_uploads), metrics
        ),
        weights(catalog, _presigner(bucket, catalog, options), usage),
        upkeep(catalog, trust.cluster),
        starts(catalog, sharing, metrics.starts),
    ]
    app = create_app(
        catalog,
        trust.authenticator,
        sharing.namespaces,
        routers,
        metrics,
        _THREADS + options.max_uploads,
    )
    config = uvicorn.Config(app, access_log=False, log_config=None, timeout_graceful_shutdown=20)
    config.load()
    config.ssl = trust.certificate.listening if trust.certificate else None
    listener = _listen(options)
    if isinstance(trust.authenticator, OwnerToken):  # only now, or it would replace another's
        _publish(trust.authenticator, owner_token_file(options.port))
    if options.metrics_port:
        serve_metrics(options.host, options.metrics_port, metrics.registry)
    failed = metrics.errors.labels("store").inc
    Periodic("reading keys", trust.refresh, _REFRESH_SECONDS, on_failure=failed).start()
    Periodic("reporting missed changes", catalog.changes.own_up, _REFRESH_SECONDS).start()
    surveying = Periodic("surveying", catalog.admin.catch_up, _SURVEY_SECONDS, _RETRY_SECONDS)
    surveying.wake()
    surveying.start()
    if options.gc_interval:
        collect = partial(catalog.collect_in_turn, options.gc_interval)
        Periodic("retention", collect, options.gc_interval, on_failure=failed).start()
    _log.info("serving %s on %s port %d", bucket, options.host, options.port)
    uvicorn.Server(config).run([listener])
    return 0


def _publish(token: OwnerToken, path: Path) -> None:
    try:
        token.publish(path)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {cause(error)}; give --tokens") from None


def _quota(given: int | None, whole: int) -> int:
    return whole if given is None else given


def _presigner(bucket: Bucket, catalog: Catalog, options: Namespace) -> Presigner | None:
    if options.weights_via_service or not isinstance(bucket, S3Bucket):
        return None
    ca = options.s3_ca_file
    try:  # only its certificates, should it have a key too
        return Presigner(bucket, certificates(read_text(ca)) if ca else "", catalog.store)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot read --s3-ca-file: {cause(error)}") from None


def _bucket(options: Namespace) -> Bucket:
    scheme, separator, rest = options.store.partition("://")
    if not separator:
        return _folder(Path(os.path.expanduser(options.store)).absolute())
    name, _, prefix = rest.partition("/")
    if scheme != "s3" or not name or "@" in name:
        store = redact_urls(options.store)
        raise CommandError(f"--store {store!r} is neither a folder nor s3://BUCKET[/PREFIX]")
    try:
        return S3Bucket(name, prefix, options)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot set up the S3 client: {redact_urls(cause(error))}") from None


def _folder(root: Path) -> Folder:
    try:
        check_writable(root)
    except OSError as error:
        raise CommandError(f"cannot write to the store {root}: {cause(error)}") from None
    return Folder(root)


def _redis(options: Namespace, metrics: Metrics) -> redis.Shared | None:
    if not options.redis:
        return None
    # A Secret made from a file often ends with a line break.
    password, sentinel_password = (
        os.environ.get(f"WARMSTART_REDIS_{name}", "").rstrip("\r\n") or None
        for name in ("PASSWORD", "SENTINEL_PASSWORD")
    )
    try:
        client = redis.connect(options.redis, password, sentinel_password, options.redis_ca_file)
    except ValueError as error:  # whose text may quote part of a password that was not escaped
        why = "put its password in WARMSTART_REDIS_PASSWORD" if "@" in options.redis else error
        raise CommandError(f"the Redis address is malformed: {why}") from None
    scope = digest([options.s3_endpoint, options.store])[:12]
    return redis.Shared(client, scope, metrics.errors.labels("index").inc)


def _listen(options: Namespace) -> socket.socket:
    is_guarded = options.tokens or options.kubernetes or options.allow_anonymous
    if not (is_guarded or ip_address(address_of(options.host, options.port)).is_loopback):
        raise CommandError(
            f"whoever reaches {options.host} could run code in every vLLM that uses this cache: "
            "give --tokens or --kubernetes, or else --allow-anonymous"
        )
    return listen(options.host, options.port)
