"""Signatures on manifests, so that write access to the bucket or to Redis runs no code."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from warmstart_core.formats.manifest import Manifest
from warmstart_core.util.errors import CacheError, Reason

_SCHEME = b"hmac-sha256"
_SHORTEST_KEY = 32


def new_key() -> str:
    return secrets.token_hex(32)


def make_key_file(path: Path) -> None:
    """Unless there is one. It appears whole and private, and the first of two makers wins."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(new_key(), file=file, flush=True)
            os.link(file.name, path)


class Keyring:
    """The first key signs, and any of them verifies."""

    def __init__(self) -> None:
        self._keys: dict[bytes, bytes] = {}

    def load(self, text: str) -> None:
        """Raises ValueError, and then keeps the keys that it had."""
        keys = [word.encode() for word in text.split()]
        if not keys or min(map(len, keys)) < _SHORTEST_KEY:
            raise ValueError(f"it must hold only keys of at least {_SHORTEST_KEY} characters")
        self._keys = {hmac.digest(key, b"key id", "sha256")[:8].hex().encode(): key for key in keys}

    @property
    def ids(self) -> list[bytes]:
        return list(self._keys)

    def sign(self, manifest: Manifest) -> bytes:
        return _signature(manifest, *next(iter(self._keys.items())))

    def check(self, manifest: Manifest, signature: bytes | None) -> None:
        if signature is None:
            raise _untrusted(manifest, "it is not signed")
        key_id = signer_of(signature)
        if (key := self._keys.get(key_id)) is None:
            raise _untrusted(manifest, "its signing key is not one of the service's")
        if not hmac.compare_digest(signature, _signature(manifest, key_id, key)):
            raise _untrusted(manifest, "it was altered after it was signed")


def signer_of(signature: bytes) -> bytes:
    """The id of the key that it claims to be made with."""
    return signature.partition(b" ")[2].partition(b" ")[0]


def _signature(manifest: Manifest, key_id: bytes, key: bytes) -> bytes:
    place = [manifest.namespace.encode(), manifest.launch_key.encode()]
    signed = b"\n".join([b"warmstart manifest", key_id, *place, manifest.encode()])
    return b"%s %s %s\n" % (_SCHEME, key_id, hmac.digest(key, signed, "sha256").hex().encode())


def _untrusted(manifest: Manifest, why: str) -> CacheError:
    return CacheError(Reason.UNTRUSTED, f"entry {manifest.id} is not trusted: {why}")
