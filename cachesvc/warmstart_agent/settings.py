"""What the options of `run` and `prewarm` ask for."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from warmstart_core.store import Store


class CacheMode(StrEnum):
    READ_WRITE = "ReadWrite"
    READ_ONLY = "ReadOnly"
    DISABLED = "Disabled"


@dataclass(frozen=True)
class Settings:
    argv: list[str]
    store: Store
    namespace: str
    mode: CacheMode
    work_dir: Path | None
    report: Path | None
    pod_phases: Path | None
    transfer_timeout: float
    hang_timeout: float
    drain_timeout: float | None
    compare_eager: str
    leaves_check: bool
    quiet_probes: bool
    republish_after: float
    preload: str
    extra_caches: list[str]
    ignored: list[str]
    weights: str
    weights_dir: Path | None
    commits: dict[str, str]  # by model: what the operator has chosen for all of its pods
    is_prewarm: bool
    variables: dict[str, str]  # by which a launcher hands all this to the agents below it
