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
_SHORTEST_KEY = _SEAL_BYTES = 32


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

    @property
    def name(self) -> str:
        return b"".join(sorted(self._keys)).decode()

    def seal(self, place: str, data: bytes) -> bytes:
        """For a note of our own, in a place that others may write to."""
        return _seal(next(iter(self._keys.values())), place, data) + data

    def unseal(self, place: str, sealed: bytes | None) -> bytes | None:
        mark, data = (sealed or b"")[:_SEAL_BYTES], (sealed or b"")[_SEAL_BYTES:]
        marks = (_seal(key, place, data) for key in self._keys.values())
        return data if any(hmac.compare_digest(mark, one) for one in marks) else None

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


def _seal(key: bytes, place: str, data: bytes) -> bytes:
    return hmac.digest(key, b"\n".join([b"warmstart note", place.encode(), data]), "sha256")


def _signature(manifest: Manifest, key_id: bytes, key: bytes) -> bytes:
    place = [manifest.namespace.encode(), manifest.launch_key.encode()]
    signed = b"\n".join([b"warmstart manifest", key_id, *place, manifest.encode()])
    return b"%s %s %s\n" % (_SCHEME, key_id, hmac.digest(key, signed, "sha256").hex().encode())


def _untrusted(manifest: Manifest, why: str) -> CacheError:
    return CacheError(Reason.UNTRUSTED, f"entry {manifest.id} is not trusted: {why}")
