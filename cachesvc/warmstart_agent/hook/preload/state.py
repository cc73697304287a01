"""What a new process inherits from the one that spawns it."""

import ctypes
import itertools
import os
import resource
import signal
import sys
from pathlib import Path
from typing import Any

from warmstart_agent.hook.session import workspace

Environment = dict[str, str]
Changes = dict[str, str | None]

_LIMITS = sorted({getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")})
_STATUS_FIELDS = ("Umask", "Uid", "Gid", "NSpgid", "NSsid", "Cpus_allowed", "Mems_allowed")


def environment() -> Environment:
    """As a child would get it: native code sets variables that os.environ does not show."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    listed = itertools.takewhile(bool, map(entries.__getitem__, itertools.count()))
    pairs = (os.fsdecode(entry).partition("=") for entry in listed)
    # Intel's OpenMP notes in there that it is loaded, under this process's id.
    return {name: value for name, _, value in pairs if not name.startswith("__KMP_")}


def changes(before: Environment, after: Environment) -> Changes:
    names = (n for n in before | after if _meaning(n, before.get(n)) != _meaning(n, after.get(n)))
    return {name: after.get(name) for name in names}


def _meaning(name: str, value: str | None) -> object:
    """OpenCV adds a folder to the library path in each process that imports it, to no effect."""
    if name != "LD_LIBRARY_PATH":
        return value
    return list(dict.fromkeys(filter(os.path.isdir, (value or "").split(":"))))


def changed(base: Environment, by: Changes) -> Environment:
    return {name: value for name, value in (base | by).items() if value is not None}


def is_read_by_python_only(name: str) -> bool:
    """Then an early process can tell whether its imports have read it."""
    return name.startswith("VLLM_")


def _places() -> dict[str, str]:
    return {"${workspace}": str(workspace.root), "${prefix}": sys.prefix}


def portable(found: Changes) -> Changes:
    for mark, path in _places().items():
        found = {name: value and value.replace(path, mark) for name, value in found.items()}
    return found


def local(recorded: Changes) -> Changes:
    for mark, path in _places().items():
        recorded = {name: value and value.replace(mark, path) for name, value in recorded.items()}
    return recorded


def fixed() -> list[object]:
    """What must not have changed since an early process started."""
    status = Path("/proc/thread-self/status").read_text().splitlines()
    lines = [line for line in status if line.partition(":")[0] in _STATUS_FIELDS]
    return [os.getcwd(), os.getpriority(os.PRIO_PROCESS, 0), lines]


def adoptable() -> dict[str, Any]:
    """What an early process can take on later. vLLM raises the limit on open files, for one."""
    return {
        "limits": [(limit, resource.getrlimit(limit)) for limit in _LIMITS],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "ignored": [n for n in signal.valid_signals() if signal.getsignal(n) is signal.SIG_IGN],
    }


def adopt(parents: dict[str, Any]) -> None:
    for limit, values in parents["limits"]:
        resource.setrlimit(limit, values)
    for number in parents["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, parents["blocked"])
