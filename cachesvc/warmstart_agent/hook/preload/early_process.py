"""An early process's life: import, wait, and then become the process that was asked for."""

import fcntl
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from warmstart_agent.engine.entry_points import WORKER
from warmstart_agent.hook import FINDER, variables
from warmstart_agent.hook.preload import import_log, messages, parent, state
from warmstart_agent.hook.session import record
from warmstart_agent.workspace.journal import EarlyProcessUnused, EarlyProcessUsed
from warmstart_agent.workspace.process_tree import BEGUN, Node

_PATIENCE_SECONDS = 1800  # for a spawn that never comes
_FULL = "full"


def main() -> None:
    FINDER.is_early_process = True
    # Until it has a task, Ctrl-C ends it without a word.
    if (on_interrupt := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    early = _EarlyProcess(int(sys.argv[1]))
    try:
        task, files = early.wait()
    except EOFError:
        os._exit(0)
    signal.signal(signal.SIGINT, on_interrupt)
    early.become(task, files)


def _above_the_reserve(number: int) -> int:
    moved = fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, messages.RESERVED_FILES)
    os.close(number)
    return moved


class _EarlyProcess:
    def __init__(self, connection: int) -> None:
        self._connection = socket.socket(fileno=_above_the_reserve(connection))
        self._reserve = set()
        while (number := os.open(os.devnull, os.O_RDONLY)) < messages.RESERVED_FILES:
            self._reserve.add(number)
        os.close(number)
        self._trouble: str | None = None

    def wait(self) -> tuple[dict[str, Any], list[int]]:
        orders, _ = messages.receive(self._connection)
        sys.path[:], sys.argv = orders["path"], orders["argv"]
        self._node, self._mode = orders["node"], orders["mode"]
        variables.watch()
        try:
            self._prepare()
        except Exception as error:
            self._trouble = f"its imports failed: {error!r}"
        if not self._has_task(_PATIENCE_SECONDS):
            raise EOFError
        return messages.receive(self._connection)

    def become(self, task: dict[str, Any], files: list[int]) -> None:
        self._connection.close()
        late = state.changes(FINDER.first_environment, task["environment"])
        trouble = self._trouble or _has_touched_a_gpu()
        for name in late.keys() & variables.read:
            trouble = f"its imports read {name}, which is not as in the entry"
        if not set(task["files"]) <= self._reserve | {0, 1, 2}:
            trouble = "one of its files has a pipe's number"
        for number, file in zip(task["files"], files, strict=True):
            os.dup2(file, number)
            os.close(file)
        for number in self._reserve - set(task["files"]):
            os.close(number)
        state.adopt(task)
        if trouble:
            record(EarlyProcessUnused(trouble))
            for early in filter(None, parent.waiting):
                early.dismiss()
            os.execve(task["command"][0], task["command"], task["environment"])
        for name, value in late.items():
            os.environ.update({name: value}) if value is not None else os.environ.pop(name, None)
        FINDER.first_environment = task["environment"]
        import_log.note(*self._node["first"], BEGUN, *self._node["later"])
        record(EarlyProcessUsed())
        *_, code, mark = task["command"]
        sys.argv = ["-c", mark]
        exec(code, {"__name__": "__main__"})

    def _prepare(self) -> None:
        children = self._node["children"]
        by_fork = [self._mode == _FULL and _can_be_forked(child) for child in children]
        for child, forks in zip(children, by_fork, strict=True):
            parent.waiting.append(None if forks else parent.start(child, self._mode))
        for name in self._node["first"]:
            _import(name)
        for index, child in enumerate(children):
            if by_fork[index] and self._fork(index, child):
                return self._prepare()
        # In stock vLLM these come after the plugins, which may patch what they import.
        for name in self._node["later"] if self._mode == _FULL and not _has_plugins() else ():
            # What a running worker imports may need its device, or upset its set-up.
            if self._has_task(0) or WORKER in sys.modules:
                break
            _import(name)
        return None

    def _fork(self, index: int, child: Node) -> bool:
        """True in the new process, which is then the child's early process."""
        if _has_touched_a_gpu():
            return False
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        sys.stdout.flush()
        sys.stderr.flush()
        if pid := os.fork():
            theirs.close()
            early = parent.EarlyProcess(pid, ours, FINDER.first_environment)
            # OpenBLAS ends its threads for a fork. Any others, as OpenMP's, the child would miss.
            if len(os.listdir("/proc/self/task")) > 1:
                early.dismiss()
                early = parent.start(child, self._mode) or early
            parent.waiting[index] = early
            return False
        for connection in (
            ours,
            self._connection,
            *(early.connection for early in parent.waiting if early),
        ):
            connection.close()
        parent.waiting.clear()
        self._connection, self._node = theirs, child
        return True

    def _has_task(self, seconds: float) -> bool:
        watcher = select.poll()
        watcher.register(self._connection, select.POLLIN)
        return bool(watcher.poll(1000 * seconds))


def _can_be_forked(child: Node) -> bool:
    return parent.is_worth_it(child) and all(map(state.is_read_by_python_only, child["variables"]))


def _has_plugins() -> bool:
    from importlib.metadata import entry_points

    groups = ("vllm.general_plugins", "vllm.platform_plugins")
    points = (point for group in groups for point in entry_points(group=group))
    return any(not point.module.startswith("vllm.") for point in points)


def _import(name: str) -> None:
    with suppress(ImportError):  # the recorded start may have only tried it
        import_module(name)


def _has_touched_a_gpu() -> str | None:
    """A context made before vLLM chose its device would be on the wrong one."""
    cuda = sys.modules.get("torch.cuda")
    return "its imports initialised CUDA" if cuda and cuda.is_initialized() else None
