"""What happened in a start. The agent and each of vLLM's processes append events."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

from warmstart_core.util.errors import Reason
from warmstart_core.util.records import from_json

_TYPES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True)
class Event:
    pid: int = field(default_factory=os.getpid)
    at: float = field(default_factory=time.monotonic)

    def __init_subclass__(cls) -> None:
        _TYPES[cls.__name__] = cls


@dataclass
class Step(Event):
    """The end of something that took time."""

    seconds: float

    @property
    def began(self) -> float:
        return self.at - self.seconds


class RestoreNeeded(Event):
    """A process has ended its imports, and waits for the first restored files."""


@dataclass
class EntryRestored(Event):
    entry: str


@dataclass
class LeftoversUsed(Event):
    count: int


class RestoreAwaited(Step):
    """It has what it reads before the weights."""


class KernelsAwaited(Step):
    """The rest of the restore held it up."""


class WeightsAwaited(Step):
    """The agent was still fetching a file that vLLM needed."""


class WeightsBegun(Event):
    pass


class WorkerStep(Step):
    phase: ClassVar[str]


class WeightsLoaded(WorkerStep):
    phase = "weights"


class MemoryProfiled(WorkerStep):
    phase = "warmup"


class GraphsCaptured(WorkerStep):
    phase = "capture"


class WarmedUp(WorkerStep):
    phase = "warmup"


class GraphBegun(Event):
    pass


@dataclass
class GraphDone(Step):
    tag: str
    prefix: str
    rank: int
    reason: Reason
    message: str
    artifact: str
    tracing_seconds: float

    @property
    def was_compiled(self) -> bool:
        return self.reason is not Reason.RESTORED


@dataclass
class CompilerRan(Event):
    name: str
    folder: str  # empty if it builds in memory


@dataclass
class MediaAccepted(Event):
    names: list[str]


class Listening(Event):
    """An HTTP server has opened its port."""


class Checked(Step):
    """The agent has had its first answer."""


class EngineBuilt(Event):
    """A program has made an engine of its own, and is not only another's worker."""


@dataclass
class Failed(Event):
    # The engine logged it; or it was not caught, and came through vLLM or from elsewhere.
    ENGINE, VLLM, PROGRAM = "engine", "vllm", "program"

    error: str
    origin: str = VLLM


class Asked(Event):
    """One of a program's engines has its first request."""


class Answered(Event):
    """One of a program's engines has its first output."""


@dataclass
class Spawned(Event):
    child: int
    variables: dict[str, str | None]
    after_driver: bool = False  # its parent had used the GPU's driver, and so could not have forked


class EarlyProcessUsed(Event):
    pass


@dataclass
class EarlyProcessUnused(Event):
    why: str


@dataclass
class Unpublishable(Event):
    message: str


@dataclass
class ByContent(Event):
    """Graphs are traced, and found in torch's caches."""

    why: str


@dataclass
class EngineKnown(Event):
    """A worker is about to load this model."""

    signature: str
    model: str


@dataclass
class ModulesUsed(Event):
    """The packages of a worker, by the names under which they are imported."""

    with_torch: list[str]
    without_torch: list[str]
    absent: list[str]  # they were looked for


@dataclass
class Unsupported(Event):
    message: str


@dataclass
class FeatureLost(Event):
    message: str
    is_gate: bool = False  # requests are then not held during the check


E = TypeVar("E", bound=Event)


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._events: list[Event] = []
        self._parsed_bytes = 0
        self._reading = threading.Lock()

    def record(self, event: Event) -> None:
        """In one write, so that several ranks' lines never mix."""
        line = json.dumps([type(event).__name__, asdict(event)]).encode() + b"\n"
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write(line)

    def events(self, *types: type[E]) -> list[E]:
        """Oldest first. Each line is parsed once, however often this is asked."""
        with self._reading:
            self._catch_up()
            return [event for event in self._events if isinstance(event, types)]

    def _catch_up(self) -> None:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._parsed_bytes)
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    break
                self._parsed_bytes += len(line)
                with suppress(json.JSONDecodeError):  # cut short by a full disk
                    name, details = json.loads(line)
                    self._events.append(from_json(_TYPES[name], details))
