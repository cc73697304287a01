"""The options of `warmstart server`."""

from argparse import Namespace

from warmstart_core.admin import GRACE_SECONDS
from warmstart_core.flags import (
    Parser,
    count,
    duration,
    namespaces,
    one_of,
    path,
    port,
    positive_duration,
    size,
)
from warmstart_core.util.user_dirs import default_store_folder

_DESCRIPTION = """Serve the cache over HTTP.

S3 credentials come from boto3's usual chain, and Redis's passwords from WARMSTART_REDIS_PASSWORD
and WARMSTART_REDIS_SENTINEL_PASSWORD.

examples:
  warmstart server
  warmstart server --store s3://my-bucket/warmstart --redis redis://redis:6379 \\
      --host '*' --tokens tokens --tls-cert cache.crt --tls-key cache.key"""


def parse(arguments: list[str]) -> Namespace:
    parser = Parser("server", _DESCRIPTION)
    for add in (_storage, _trust, _limits):
        add(parser)
    options = parser.parse_args(arguments)
    for problem, is_so in {
        "--tls-cert and --tls-key go together": bool(options.tls_cert) != bool(options.tls_key),
        "--tls-auto needs --kubernetes": options.tls_auto and not options.kubernetes,
        "--s3-kms-key needs --s3-encryption aws:kms": (
            options.s3_kms_key and options.s3_encryption != "aws:kms"
        ),
        "--max-blob-size must be above 0": not options.max_blob_size,
    }.items():
        if is_so:
            parser.error(problem)
    for name in ("s3_ca_file", "redis_ca_file"):  # their libraries would say so only at a request
        if (file := getattr(options, name)) and not file.is_file():
            parser.error(f"--{name.replace('_', '-')}: there is no file {file}")
    return options


def _storage(parser: Parser) -> None:
    option, folder = parser.option, str(default_store_folder())
    option("--store", "DIR|s3://BUCKET[/PREFIX]", "where entries are kept", default=folder)
    option("--s3-endpoint", "URL", "an S3-compatible server; by default, AWS")
    option("--s3-region", "NAME", "the bucket's region")
    styles = one_of(["auto", "path", "virtual"])
    option("--s3-addressing", "STYLE", "auto, path or virtual", type=styles, default="auto")
    option("--s3-ca-file", "FILE", "the endpoint's CA", type=path)
    option("--s3-encryption", "KIND", "AES256 or aws:kms", type=one_of(["AES256", "aws:kms"]))
    option("--s3-kms-key", "ID", "the key for aws:kms")
    option("--redis", "URL", "the index; without one, every look-up reads the store")
    option("--redis-ca-file", "FILE", "the CA of a rediss:// server", type=path)
    option("--blob-cache-size", "SIZE", "local copies of S3's blobs", type=size, default="4Gi")
    parser.switch("--weights-via-service", "send weights from here, and give pods no URLs of S3")


def _trust(parser: Parser) -> None:
    option = parser.option
    option("--host", "ADDRESS", "where to listen; * for every address", default="127.0.0.1")
    option("--port", "PORT", "the port to listen on", type=port, default=8470)
    option("--metrics-port", "PORT", "serve /metrics there too, without TLS", type=port)
    option("--tokens", "FILE", "who may do what, in lines of TOKEN ROLE NAMESPACE", type=path)
    option("--kubernetes", "NAME", "use TokenReview, and keep keys in the Secret of this name")
    parser.switch(
        "--allow-anonymous", "with neither of those, serve anyone, and not only this user"
    )
    about = "every namespace may read the entries of these"
    option("--shared-namespaces", "A,B", about, type=namespaces)
    option("--signing-keys", "FILE", "the keys that sign entries; by default, made", type=path)
    option("--tls-cert", "FILE", "the certificate chain, in PEM", type=path)
    option("--tls-key", "FILE", "its key", type=path)
    option("--tls-ca", "FILE", "with --kubernetes: its CA, to publish for pods", type=path)
    parser.switch("--tls-auto", "with --kubernetes: make a CA and certificates")


def _limits(parser: Parser) -> None:
    option, grace = parser.option, f"{GRACE_SECONDS // 60}m"
    option("--max-age", "TIME", "remove what is unused this long", type=duration, default="90d")
    about = "remove the least recently used compiled entries, to this"
    option("--max-size", "SIZE", about, type=size, default="0")
    about = "the most that one namespace may store; by default, --max-size"
    option("--namespace-quota", "SIZE", about, type=size)
    option("--weights-max-size", "SIZE", "as --max-size, for weights", type=size, default="0")
    about = "as --namespace-quota, for weights; by default, --weights-max-size"
    option("--weights-namespace-quota", "SIZE", about, type=size)
    option(
        "--grace",
        "TIME",
        "keep whatever was used this lately",
        type=positive_duration,
        default=grace,
    )
    option("--gc-interval", "TIME", "how often to apply those", type=duration, default="10m")
    option("--max-blob-size", "SIZE", "refuse a larger blob", type=size, default="16Gi")
    option("--max-uploads", "COUNT", "refuse more blobs at once", type=count, default=32)
