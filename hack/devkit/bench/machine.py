"""Making this machine like a smaller or a colder one, for the processes that start meanwhile."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from devkit.local import CheckError

DISK_RATE = 125 * 10**6  # about what a cloud's basic SSD volume gives
_BLOCK_IO = Path("/sys/fs/cgroup/blkio")


def drop_page_cache() -> None:
    os.sync()
    try:
        Path("/proc/sys/vm/drop_caches").write_text("1")
    except OSError as error:
        raise CheckError(f"dropping the page cache needs root: {error}") from None


def can_slow_disks() -> bool:
    return os.access(_BLOCK_IO / "blkio.throttle.read_bps_device", os.W_OK)


@contextmanager
def slow_disk(of: Path) -> Iterator[None]:
    """In a cgroup of our own, so that no other program is held back."""
    if not can_slow_disks():
        raise CheckError("slowing a disk down needs root and cgroup v1")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    ours = _BLOCK_IO / next(line for line in lines if ":blkio:" in line).split(":")[2].lstrip("/")
    device = Path(f"/sys/dev/block/{os.major(number := of.stat().st_dev)}:{os.minor(number)}")
    whole = device.resolve().parent if (device / "partition").exists() else device
    with ExitStack() as undo:
        (group := ours / f"bench-{os.getpid()}").mkdir()
        undo.callback(_dissolve, group)
        limit = f"{(whole / 'dev').read_text().strip()} {DISK_RATE}"
        (group / "blkio.throttle.read_bps_device").write_text(limit)
        (group / "cgroup.procs").write_text(str(os.getpid()))
        yield


def _dissolve(group: Path) -> None:
    for pid in (group / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (group.parent / "cgroup.procs").write_text(pid)
    group.rmdir()


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
