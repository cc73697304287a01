"""Looking after a whole store: for `warmstart cache`, and for the service's own retention."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from warmstart_core.store import Store

GRACE_SECONDS = 30 * 60  # far longer than an upload or a download may take


class State(StrEnum):
    CURRENT = "current"
    QUARANTINED = "quarantined"
    SUPERSEDED = "superseded"
    INCOMPLETE = "incomplete"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Summary:
    namespace: str
    id: str
    state: str
    pinned: bool
    size: int
    last_used: str
    launch_key: str | None = None
    model: str | None = None
    created: str | None = None
    message: str = ""
    traits: dict[str, str] = field(default_factory=dict)  # its launch key's inputs, in short
    holds: str = "compiled"  # or weights, or revision


@dataclass(frozen=True)
class Policy:
    """None leaves a limit as the service has it or, on a folder, unset. 0 is no limit."""

    max_age: float | None = None
    max_size: int | None = None  # of compiled entries
    grace: float | None = None
    weights_max_size: int | None = None


@dataclass(frozen=True)
class Removal:
    namespace: str
    id: str
    size: int
    why: str  # age, size, superseded, abandoned or asked


@dataclass
class Collection:
    removed: list[Removal]
    kept_entries: int
    kept_bytes: int
    signed_anew: int = 0
    warnings: list[str] = field(default_factory=list)
    kept_weights_bytes: int = 0  # which are part of `kept_bytes`


class Admin(Protocol):
    """Every method raises CacheError, and nothing else, on trouble."""

    def store(self, namespace: str) -> Store: ...

    def entries(
        self, namespace: str | None, prefix: str = "", by_index: bool = False
    ) -> list[Summary]:
        """Those whose ids begin so. An index is quick, but late to see what no service did."""

    def remove(self, namespace: str, entry_id: str) -> None: ...

    def collect(
        self, policy: Policy, dry_run: bool, namespace: str | None = None
    ) -> Collection: ...

    def sign_again(self, namespace: str | None) -> int:
        """With the newest key, all that an older one signed. Returns how many that were."""
