"""Where entries are kept: a folder, or a cache service."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from warmstart_core.formats.manifest import Manifest
from warmstart_core.util.files import Readable

ANSWER_SECONDS = 4  # for a look-up, or a download's first byte: vLLM's imports take longer
SEARCH_SECONDS = 30  # for the nearest entry, which no start waits for
MAX_FOLLOWERS = 31  # of one blob. Their digests must fit in a URL.
MAX_URLS = 128  # in one request


@dataclass(frozen=True)
class BlobUrls:
    """Presigned, so that a reader needs no credentials. Empty if the store offers none."""

    urls: dict[str, str] = field(default_factory=dict)  # by digest
    ca: str = ""  # empty for the system's CAs


class Store(Protocol):
    """One namespace's entries. Every method raises CacheError, and nothing else, on trouble."""

    def lookup(self, launch_key: str) -> Manifest:
        """The key's newest entry, unless it is quarantined."""

    def find(self, graph_signature: str) -> Manifest:
        """A current entry, of any launch key, that has a graph with this signature."""

    def nearest(self, inputs: dict[str, Any]) -> tuple[Manifest, int]:
        """The entry whose inputs are most like these, and how many differ in the same ones."""

    def manifest(self, entry_id: str) -> Manifest: ...

    def open_blob(
        self, entry_id: str, sha256: str, followers: Sequence[str] = ()
    ) -> AbstractContextManager[Readable]:
        """The stored bytes, then those of the first few followers, or none. Check their digests."""

    def blob_urls(self, entry_id: str, digests: Sequence[str], afresh: bool) -> BlobUrls:
        """For an entry of weights. `afresh` is for after the bucket has refused one."""

    def check_room(self, entry_id: str, size: int) -> None:
        """Before a long upload, which a quota would otherwise stop half way."""

    def progress(self, entry_id: str) -> bytes:
        """What an upload that was stopped has noted, if anything. Any publisher may write it."""

    def note_progress(self, entry_id: str, note: bytes) -> None: ...

    def put_blob(self, entry_id: str, sha256: str, content: Readable, size: int) -> None: ...

    def commit(self, manifest: Manifest) -> None:
        """Make the entry its key's newest. Put all blobs first, but for those of its parent."""

    def lease(self, launch_key: str, publisher: str, seconds: float) -> bool:
        """Whether it is this publisher's turn, for that long. With no seconds, end the turn."""

    def quarantine(self, entry_id: str, why: str) -> None:
        """Hide the entry from look-ups for a while, with all that shares an origin with it."""

    def quarantine_key(self, launch_key: str, why: str) -> None:
        """Hide and refuse the key's unverified entries, until a verified one is published."""

    def rung(self, group_key: str) -> int:
        """Where on the recovery ladder a group of nodes is to start. It falls to 0 after a day."""

    def set_rung(self, group_key: str, rung: int) -> None: ...

    def try_writing(self) -> None:
        """It leaves nothing behind."""

    def send_report(self, report: bytes) -> None: ...
