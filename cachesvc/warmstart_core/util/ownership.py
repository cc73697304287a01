"""Whether an account that we have no reason to trust could have put a file where it is."""

import os
import stat
from pathlib import Path


def is_ours(status: os.stat_result) -> bool:
    """Only we and root can have written it."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & stat.S_IWOTH


def is_open_to_all(folder: Path) -> bool:
    """Any account may write there, or may have made it, as anyone can below /tmp."""
    try:
        real = folder.resolve()
        if real.exists() and real.stat().st_mode & stat.S_IWOTH:
            return True
        return any(map(_is_a_strangers, (real, *real.parents)))
    except OSError:
        return False  # then nothing can be read from it either


def _is_a_strangers(path: Path) -> bool:
    if not (path.exists() and path.parent.stat().st_mode & stat.S_IWOTH):
        return False
    status, groups = path.stat(), {os.getegid(), *os.getgroups()}
    is_our_groups = status.st_mode & stat.S_IWGRP and status.st_gid in groups
    return not (is_ours(status) or is_our_groups) and status.st_uid != os.geteuid()
