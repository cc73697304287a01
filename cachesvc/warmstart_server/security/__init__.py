"""From the options to an authenticator, a keyring and a certificate, each kept up to date."""

import logging
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path

from warmstart_core.util.errors import CacheError, CommandError, cause
from warmstart_core.util.files import read_text
from warmstart_core.util.user_dirs import user_config_dir
from warmstart_net.tls import Certificate
from warmstart_server.backends.kube import AwayError, Kube
from warmstart_server.backends.redis import Shared
from warmstart_server.security.access import AllowAll, Authenticator
from warmstart_server.security.cluster_keys import ClusterKeys
from warmstart_server.security.signing import Keyring, make_key_file
from warmstart_server.security.token_file import OwnerToken, TokenFile
from warmstart_server.security.token_review import TokenReview

_PAUSE_SECONDS = 2

_log = logging.getLogger(__name__)


class Trust:
    def __init__(self, options: Namespace, redis: Shared | None) -> None:
        self._sources: dict[str, Callable[[], None]] = {}
        kube = _kube() if options.kubernetes else None
        in_cluster = ClusterKeys(kube, options.kubernetes) if kube else None
        # Accounts have the same names in every cluster, and clusters may share a bucket.
        self.cluster: Callable[[], str] = cache(kube.cluster_id) if kube else str
        self.keyring = self._keyring(options.signing_keys, in_cluster)
        self.authenticator = self._authenticator(options, kube, redis)
        self.certificate = self._certificate(options, in_cluster)

    def refresh(self) -> None:
        for what, load in self._sources.items():
            try:
                load()
            except (OSError, ValueError, CacheError) as error:
                _log.warning("cannot read %s again; keeping the last: %s", what, cause(error))

    def _follow(self, what: str, load: Callable[[], None]) -> None:
        try:
            while not _has_loaded(what, load):
                time.sleep(_PAUSE_SECONDS)
        except (OSError, ValueError, CacheError) as error:
            raise CommandError(f"cannot read {what}: {cause(error)}") from None
        self._sources[what] = load

    def _authenticator(
        self, options: Namespace, kube: Kube | None, redis: Shared | None
    ) -> Authenticator:
        if tokens := options.tokens:
            authenticator = TokenFile(tokens)
            self._follow(f"the tokens in {tokens}", authenticator.refresh)
            return authenticator
        if kube:
            return TokenReview(kube, redis, self.keyring)
        return AllowAll() if options.allow_anonymous else OwnerToken()

    def _keyring(self, path: Path | None, in_cluster: ClusterKeys | None) -> Keyring:
        keyring = Keyring()
        if in_cluster and not path:
            self._follow("the Secret's keys", lambda: keyring.load(in_cluster.signing_keys()))
        else:
            file = path or _default_key_file()
            self._follow(f"the signing keys in {file}", lambda: keyring.load(read_text(file)))
        return keyring

    def _certificate(self, options: Namespace, keys: ClusterKeys | None) -> Certificate | None:
        certificate = Certificate()
        if options.tls_cert:
            files, ca = (options.tls_cert, options.tls_key), options.tls_ca
            self._follow(
                f"{files[0]} and {files[1]}",
                lambda: certificate.load("\n".join(map(read_text, files)).encode()),
            )
            if keys:  # with no CA of its own, a certificate is for the system's CAs to verify
                self._follow(
                    "the CA to publish",
                    lambda: keys.publish_ca(read_text(ca) if ca and ca.exists() else ""),
                )
        elif keys and options.tls_auto:
            self._follow("the Secret's CA", lambda: certificate.load(keys.server_pem()))
        else:
            return None
        return certificate


def _has_loaded(what: str, load: Callable[[], None]) -> bool:
    """To exit would cost minutes of the kubelet's back-off after Kubernetes is back."""
    try:
        load()
    except AwayError as error:
        _log.warning("waiting to read %s: %s", what, error)
        return False
    return True


def _kube() -> Kube:
    try:
        return Kube()
    except (OSError, KeyError):
        raise CommandError("--kubernetes works only in a pod with a service account") from None


def _default_key_file() -> Path:
    path = user_config_dir() / "signing-keys"
    try:
        make_key_file(path)
    except OSError as error:
        message = f"cannot make {path}: {cause(error)}; name a file with --signing-keys"
        raise CommandError(message) from None
    return path
