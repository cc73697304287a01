"""The report of a start: what happened and why. docs/reference/reports.md specifies it."""

import json
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from warmstart_core.formats.phases import checked_phases, checked_seconds
from warmstart_core.util.errors import CacheError, CommandError, cause
from warmstart_core.util.files import check_writable, write_json
from warmstart_core.util.log import say
from warmstart_core.util.records import from_json

VERSION = 1
WEIGHTS_SOURCES = ("cache", "disk", "hub")
MAX_REPORT_BYTES = 1 << 20  # a real one is about 15 kB
_MOST_SECONDS = 4 * 3600
_DEEPEST = 32


class Outcome(StrEnum):
    HIT = "hit"
    PARTIAL = "partial"
    MISS = "miss"
    BYPASS = "bypass"


class Reuse(StrEnum):
    SIGNATURE = "signature"
    CONTENT = "content"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class ModelWeights:
    """Where one hub model's files came from, under `--weights cache`."""

    model: str
    commit: str = ""
    bytes_from: dict[str, int] = field(default_factory=dict)  # by each of WEIGHTS_SOURCES
    seconds: float = 0
    through_service: int = 0  # of the cache's bytes, those that did not come straight from a bucket
    note: str = ""  # why the commit may not be the hub's newest
    message: str = ""  # why vLLM was left to fetch them, if it was


@dataclass
class Report:
    outcome: Outcome
    reason: str  # a Reason, unless a later release wrote it
    message: str
    published: bool = False
    reuse: str | None = None  # a Reuse; a bypass has none
    launch_key: str | None = None
    time: str = field(default_factory=now)
    ready_seconds: float | None = None
    saved_seconds: float | None = None
    phases: dict[str, float] = field(default_factory=dict)
    pod_phases: dict[str, float] = field(default_factory=dict)
    graphs: list[dict[str, Any]] = field(default_factory=list)
    kinds: dict[str, dict[str, int]] = field(default_factory=dict)
    late_files: dict[str, int] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    weights: list[ModelWeights] = field(default_factory=list)
    confirms: str = ""  # an entry whose prewarm left its last check to this start
    phase: str = ""  # only while the start is under way; its outcome may then still change

    @staticmethod
    def bypass(why: CacheError) -> "Report":
        return Report(Outcome.BYPASS, why.reason, str(why))

    @staticmethod
    def of(document: Any) -> "Report":
        """Raises ValueError. Any pod can send one, so nothing in it is taken on trust."""
        if not isinstance(document, dict) or "outcome" not in document:
            raise ValueError("it has no outcome")
        if document.get("version") != VERSION:
            raise ValueError(f"its version is not {VERSION}, which this Warmstart reads")
        given = {name: value for name, value in document.items() if value is not None}
        report = from_json(Report, {"reason": "", "message": ""} | given)
        for seconds in (report.ready_seconds, report.saved_seconds):
            checked_seconds(seconds or 0)
        report.phases, report.pod_phases = map(checked_phases, (report.phases, report.pod_phases))
        if not all(0 <= n < 1 << 60 for one in report.weights for n in one.bytes_from.values()):
            raise ValueError("a size of its weights is out of range")
        if (moment := datetime.fromisoformat(report.time)).tzinfo is None:
            raise ValueError("its time has no zone")
        if moment > datetime.now(UTC):  # by a clock that is ahead, or a pod that lies
            report.time = now()
        checked_phases({report.phase: 0} if report.phase else {})
        if _depth(report.inputs) > _DEEPEST:
            raise ValueError("its inputs are nested too deeply")
        return report

    def within_bounds(self) -> "Report":
        """So that one pod's claim cannot outweigh a fleet's figures."""

        def bounded(seconds: float | None) -> float | None:
            return seconds and min(seconds, _MOST_SECONDS)

        def of_phases(phases: dict[str, float]) -> dict[str, float]:
            share = _MOST_SECONDS / max(sum(phases.values()), _MOST_SECONDS)
            return {name: seconds * share for name, seconds in phases.items()}

        return replace(
            self,
            ready_seconds=bounded(self.ready_seconds),
            saved_seconds=bounded(self.saved_seconds),
            phases=of_phases(self.phases),
            pod_phases=of_phases(self.pod_phases),
        )

    @property
    def total_seconds(self) -> float:
        return round((self.ready_seconds or 0) + sum(self.pod_phases.values()), 2)

    @property
    def all_phases(self) -> dict[str, float]:
        return self.pod_phases | (self.phases or {"other": self.ready_seconds or 0})

    def __str__(self) -> str:
        reason = "" if self.outcome is Outcome.HIT else f" ({self.reason})"
        ready = "" if self.ready_seconds is None else f"; ready in {self.ready_seconds:.1f} s"
        return f"{'so far a ' * bool(self.phase)}{self.outcome}{reason}, {self.message}{ready}"

    def document(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}

    def encode(self) -> bytes:
        return json.dumps(self.document()).encode()

    def write(self, path: Path | None) -> None:
        if path:
            try:
                write_json(path, self.document())
            except OSError as error:
                say(f"cannot write the report {path}: {cause(error)}")


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [
        inner
        for one in level
        if isinstance(one, dict | list)
        for inner in (one.values() if isinstance(one, dict) else one)
    ]:
        depth += 1
    return depth


def partial_file(report: Path) -> Path:
    """Not the report's own file, whose appearing says that vLLM is ready."""
    return report.with_name(f"{report.name}.partial")


def clear_report(path: Path) -> None:
    """An earlier start's report must not pass for this one's. Raises OSError."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise CommandError(f"cannot write the report {path}: it is not a plain file")
    path.unlink(missing_ok=True)
    partial_file(path).unlink(missing_ok=True)
    check_writable(path.parent)
