"""Starting early processes, and giving each spawn to the next of them."""

import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from warmstart_agent.hook import FINDER
from warmstart_agent.hook.preload import fork, messages, state
from warmstart_agent.hook.session import record
from warmstart_agent.workspace.journal import EarlyProcessUnused, Spawned
from warmstart_agent.workspace.process_tree import Node, may_record

_WAIT = "from warmstart_agent.hook.preload.early_process import main; main()"

Spawn = Callable[[bytes, Sequence[str | bytes], Sequence[int]], int]


@dataclass
class EarlyProcess:
    pid: int
    connection: socket.socket
    environment: state.Environment
    fixed: list[object] = field(default_factory=state.fixed)
    path: list[str] = field(default_factory=lambda: list(sys.path))
    owner: int = field(default_factory=os.getpid)

    def dismiss(self) -> None:
        self.connection.close()
        with suppress(OSError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


waiting: deque[EarlyProcess | None] = deque()  # in the order of the spawns to come


def _interpreter() -> list[str]:
    return [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]


def is_worth_it(node: Node) -> bool:
    return any(name.partition(".")[0] == "vllm" for name in node["first"])


def start(node: Node, mode: str) -> EarlyProcess | None:
    if not is_worth_it(node):
        return None
    environment = state.changed(FINDER.first_environment, state.local(node["variables"]))
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        theirs.set_inheritable(True)
        command = [*_interpreter(), "-c", _WAIT, str(theirs.fileno())]
        # Not subprocess, which would reap a process that multiprocessing is to wait for.
        pid = os.posix_spawn(command[0], command, environment)
    messages.send(ours, {"node": node, "mode": mode, "path": sys.path, "argv": sys.argv})
    return EarlyProcess(pid, ours, environment)


def spawn(stock: Spawn, path: bytes, arguments: Sequence[str | bytes], files: Sequence[int]) -> int:
    if "--multiprocessing-fork" not in arguments:  # the resource tracker
        return stock(path, arguments, files)
    environment = state.environment()
    early = waiting.popleft() if waiting else None
    command = list(map(os.fsdecode, arguments))
    if early and early.owner == os.getpid() and _hand_over(early, command, environment, files):
        pid = early.pid
    else:
        pid = stock(path, arguments, files)
    found = state.portable(state.changes(FINDER.first_environment, environment))
    kept = {name: value for name, value in found.items() if may_record(name, value)}
    record(Spawned(pid, kept, fork.has_touched_a_driver()))
    return pid


def _hand_over(
    early: EarlyProcess, command: list[str], environment: state.Environment, files: Sequence[int]
) -> bool:
    numbers = sorted({0, 1, 2, *files})
    try:
        if not (why := _unfit(early, command, environment, numbers)):
            task = {"command": command, "environment": environment, "files": numbers}
            messages.send(early.connection, task | state.adoptable(), numbers)
            early.connection.close()
            return True
    except OSError as error:
        why = f"it could not be reached: {error.strerror}"
    record(EarlyProcessUnused(why))
    early.dismiss()
    return False


def _unfit(
    early: EarlyProcess, command: list[str], environment: state.Environment, numbers: list[int]
) -> str | None:
    for name in state.changes(early.environment, environment):
        if not state.is_read_by_python_only(name):
            return f"{name} is not as in the entry"
    if command[:-3] != _interpreter():  # as with --numa-bind
        return "vLLM starts it through another program"
    # A package may put a folder of its own in front, as Ray does for what it bundles.
    inner = tuple(f"{entry}/" for entry in early.path if entry.endswith("-packages"))
    path = [entry for entry in sys.path if entry in early.path or not entry.startswith(inner)]
    if state.fixed() != early.fixed or path[: len(early.path)] != early.path:
        return "its parent's folder, module path, user or CPUs have changed"
    return "its parent has too many files open" if numbers[-1] >= messages.RESERVED_FILES else None
