"""Named objects, as a folder or S3 keeps them."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol

from warmstart_core.formats.manifest import MAX_MANIFEST_BYTES
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import Readable


class Listed(NamedTuple):
    name: str
    size: int  # of a file with several names, this name's share
    modified: float
    tag: str = ""  # with `modified`, it changes whenever the content does

    @property
    def version(self) -> str:
        return f"{self.tag}@{self.modified}"


class Swept(NamedTuple):
    hidden_bytes: int = 0  # that `list` does not show, and that could not be freed
    warnings: tuple[str, ...] = ()


class Bucket(Protocol):
    """Methods raise FileNotFoundError for a missing object and OSError on trouble."""

    def open(self, name: str) -> AbstractContextManager[Readable]: ...

    def size(self, name: str) -> int: ...

    def put(self, name: str, content: Readable) -> None:
        """The object appears whole, or not at all if `content` raises."""

    def link(self, source: str, name: str) -> bool:
        """Give an object a second name, if that takes no room."""

    def folders(self, folder: str) -> Iterator[str]:
        """The names of those directly in it."""

    def list(self, prefix: str) -> Iterator[Listed]:
        """The objects whose names begin so, at any depth."""

    def delete(self, *names: str) -> None:
        """In any order. A missing object is no error."""

    def sweep(self, folder: str, before: float) -> Swept:
        """Drop old versions, and what is left of puts that have not moved since then."""


@contextmanager
def reaching(bucket: Bucket) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot use {bucket}: {cause(error)}"
        raise CacheError(Reason.CACHE_UNAVAILABLE, message) from error


def read_small(bucket: Bucket, name: str) -> bytes | None:
    with reaching(bucket):
        try:
            with bucket.open(name) as content:
                return content.read(MAX_MANIFEST_BYTES + 1)
        except FileNotFoundError:
            return None


def read_word(bucket: Bucket, name: str) -> str | None:
    data = read_small(bucket, name)
    return None if data is None else data.decode(errors="replace").strip()


def write_small(bucket: Bucket, name: str, data: bytes) -> None:
    with reaching(bucket):
        bucket.put(name, io.BytesIO(data))
