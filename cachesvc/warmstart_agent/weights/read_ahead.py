"""Reading weights that are on a volume into the page cache, while vLLM imports."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from warmstart_agent.weights.selection import (
    INDEX,
    indexed_files,
    load_order,
    shards_among,
)
from warmstart_core.util.deadline import checkpoint
from warmstart_core.util.errors import CacheError

_STEP = 8 << 20
_CGROUPS = (
    ("memory.max", "memory.current"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
)


def read_ahead(folder: Path, is_wanted: Callable[[], bool]) -> None:
    """Within half of the free memory: more would push out what vLLM is to read first."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        room = _free_memory() // 2
        names = shards_among(set(os.listdir(folder)), _indexed(folder))
        for name in sorted(names, key=load_order):
            with (folder / name).open("rb") as file:
                while room >= _STEP and is_wanted():
                    checkpoint()
                    if not (sent := os.sendfile(nowhere.fileno(), file.fileno(), None, _STEP)):
                        break
                    room -= sent


def _indexed(folder: Path) -> set[str]:
    with suppress(OSError, CacheError):
        return indexed_files((folder / INDEX).read_bytes())
    return set()


def _free_memory() -> int:
    meminfo = Path("/proc/meminfo").read_text()
    free = int(meminfo.partition("MemAvailable:")[2].split()[0]) << 10
    for names in _CGROUPS:
        with suppress(OSError, ValueError):  # there is no limit
            limit, used = (int(Path("/sys/fs/cgroup", name).read_text()) for name in names)
            free = min(free, limit - used)
    return free
