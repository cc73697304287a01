"""Noting which modules a spawned process imports, for the next start's preload plan."""

import os
import sys
from contextlib import suppress
from types import FrameType

from warmstart_agent.engine.entry_points import WORKER
from warmstart_agent.hook.session import workspace

_SCRIPTS = ("__main__", "__mp_main__")


def note(*names: str) -> None:
    with suppress(OSError), open(workspace.imports / str(os.getpid()), "a") as file:
        file.write("".join(f"{name}\n" for name in names))


def note_if_outermost(name: str) -> None:
    """Importing only those, in order, imports all the others just as they were."""
    if WORKER in sys.modules:  # an early process imports no further
        return
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") not in _SCRIPTS:
            return
    note(name)
