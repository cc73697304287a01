"""What a command line asks of vLLM, read without importing it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from warmstart_agent.engine.arguments import Argument, meaning, split
from warmstart_agent.engine.entry_points import python_target, server_head
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, CommandError, Reason

_RANK_COUNTS = ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size")
_OF_A_DATA_PARALLEL_NODE = ("rank", "start-rank", "hybrid-lb", "external-lb")
_ONLY_OF_VLLM_SERVE = ("headless", "grpc")  # the API server's module takes them, and ignores them
_RAY_WORKER = "default_worker.py"


@dataclass(frozen=True)
class ProgramIdentity:
    """A Python program. Its words may hold secrets, so they count only by their digest."""

    name: str
    code: str
    words: str

    @staticmethod
    def of(argv: list[str]) -> "ProgramIdentity":
        first, code = Path(next((word for word in argv[1:] if not word.startswith("-")), "")), ""
        with suppress(OSError, ValueError):
            code = hashlib.sha256(first.read_bytes()).hexdigest() if first.is_file() else ""
        name = f"python {first.name}" if code else "python"
        return ProgramIdentity(name, code[:16], digest(argv[1:])[:16])


@dataclass(frozen=True)
class ServeCommand:
    argv: list[str]  # what to start: as typed, but with a compilation config that vLLM can read
    model: str
    options: dict[str, Any]
    typed_words: list[str] = field(default_factory=list)  # the server's arguments, as given
    program: ProgramIdentity | None = None  # unless it is the `vllm` command
    other_words: list[str] | None = None  # only a program has these: all that is no flag
    unread_config: str = ""  # a --config that is spelt so that vLLM ignores it

    @property
    def is_program(self) -> bool:
        return self.other_words is not None

    @property
    def several_ranks(self) -> bool:
        return not self.is_program and any(self._count(name) != "1" for name in _RANK_COUNTS)

    @property
    def is_headless(self) -> bool:
        return not self.is_program and bool(self.options.get("headless"))

    @property
    def has_http(self) -> bool:
        return not (self.is_program or self.is_headless or self.options.get("grpc"))

    @property
    def spans_nodes(self) -> bool:
        """Whether it is one of a group of commands that start together, and fail together."""
        size = self._count("data-parallel-size")
        is_part = self.options.get("data-parallel-size-local", size) != size or any(
            self.options.get(f"data-parallel-{name}") for name in _OF_A_DATA_PARALLEL_NODE
        )
        has_peers = self._count("nnodes") != "1" or self.is_headless or (size != "1" and is_part)
        return (
            has_peers and not self.is_program and self.options.get("data-parallel-backend") != "ray"
        )

    @property
    def rank_counts(self) -> list[str]:
        return rank_counts(self.options)

    def eager(self) -> "ServeCommand":
        """The same server with nothing compiled. The last flag wins, over a config file too."""
        kept = _without(self.argv, COMPILATION_CONFIG, "enforce-eager", "no-enforce-eager")
        return parse_serve_command([*kept, "--enforce-eager", "-cc", "{}"])

    def _count(self, name: str) -> str:
        return str(self.options.get(name, "1"))


def rank_counts(options: dict[str, Any]) -> list[str]:
    return [str(options.get(name, "1")) for name in _RANK_COUNTS]


def parse_command(argv: list[str]) -> ServeCommand:
    return parse_serve_command(argv) if server_head(argv) else program_command(argv)


def program_command(argv: list[str]) -> ServeCommand:
    """A server that embeds the engine takes vLLM's flags, so they are read as vLLM's."""
    identity, (target, end) = ProgramIdentity.of(argv), python_target(argv)
    if Path(target).name == _RAY_WORKER:  # its words are addresses, new in each process
        return ServeCommand(argv, identity.name, {}, other_words=[])
    arguments, options = split(argv[end:]), {}
    words = argv[1:]
    with suppress(CommandError):
        flags = [one for one in arguments if one.name not in ("", "config")]
        options = meaning(flags)
        words = argv[1:end] + [word for one in arguments if one not in flags for word in one.words]
    return ServeCommand(argv, identity.name, options, program=identity, other_words=words)


def parse_serve_command(argv: list[str]) -> ServeCommand:
    if (head := server_head(argv)) is None:
        raise CacheError(Reason.UNSUPPORTED_COMMAND, "the command is not `vllm serve`")
    arguments, is_cli = split(argv[len(head) :]), head[-1] == "serve"
    options = meaning(arguments)
    typed = argv[len(head) :]
    for name in ("omni", "help"):
        if options.get(name):
            raise CacheError(Reason.UNSUPPORTED_COMMAND, f"--{name} starts no engine of vLLM's own")
    for name in () if is_cli else _ONLY_OF_VLLM_SERVE:
        options.pop(name, None)
    model = _model(arguments if is_cli else [], options.pop("model", None))
    program = ProgramIdentity.of(argv) if Path(argv[0]).name != "vllm" else None
    unread = [one for one in arguments if one.name == "config" and one.words[0] != "--config"]
    # A bare number is the mode, which 0.11 calls the level.
    given = [one.keys + one.values for one in arguments if one.name == COMPILATION_CONFIG]
    is_number = len(given) == 1 and "".join(given[0]).isdecimal()
    if (compilation := options.get(COMPILATION_CONFIG)) is not None and not is_number:
        others = _without(argv, COMPILATION_CONFIG)
        argv = [*others, f"--{COMPILATION_CONFIG}", json.dumps(compilation)]
    return ServeCommand(
        argv, model, options, typed, program, unread_config=unread[0].words[0] if unread else ""
    )


def _model(arguments: list[Argument], named: object) -> str:
    model = next((one.values[0] for one in arguments if not one.name), named)
    if isinstance(model, str):
        return model.rstrip("/") or model
    for one in arguments:
        if one.values and not one.is_known:
            message = f"cannot tell the model from a value of --{one.name}: name the model first"
            raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
    return "vLLM's default model"


def _without(argv: list[str], *names: str) -> list[str]:
    """The model moves to the front, or a flag that takes a list might now take it too."""
    head = server_head(argv) or []
    kept = [one for one in split(argv[len(head) :]) if one.name not in names]
    kept.sort(key=lambda one: bool(one.name))
    return [*head, *(word for one in kept for word in one.words)]
