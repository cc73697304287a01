"""This process's side of the workspace, through which it talks to the agent."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from warmstart_agent.engine.entry_points import LATER_VARIABLES, WORKSPACE_VARIABLE
from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Event, Unsupported

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 900  # the agent has deadlines of its own, but a Ray worker may outlive it

IS_PROGRAM = LATER_VARIABLES in os.environ  # and not `vllm serve`
workspace = Workspace(Path(os.environ[WORKSPACE_VARIABLE]))
current_graph: ContextVar[Any] = ContextVar("warmstart_graph", default=None)  # see graphs/graph.py


def wait_while(is_pending: Callable[[], bool]) -> None:
    """For the agent, which bounds the wait, and whose death ends vLLM."""
    while is_pending():
        time.sleep(_POLL_SECONDS)


@cache
def launch() -> dict[str, Any]:
    """What the agent says of this launch."""
    found: dict[str, Any] = json.loads(workspace.launch.read_bytes())
    if os.path.realpath(found["prefix"]) != os.path.realpath(sys.prefix):
        raise LookupError(f"the launch key describes {found['prefix']}, not {sys.prefix}")
    return found


def takes(shortcut: Shortcut) -> bool:
    with suppress(OSError, LookupError, ValueError):  # the wait for the restore reports that
        return shortcut in launch()["shortcuts"]
    return False


def ask_for_graph(graph_signature: str) -> None:
    """The folder is there only while the agent may still bring something, and is listening."""
    request, give_up = workspace.wanted / graph_signature, time.monotonic() + _PATIENCE_SECONDS
    with suppress(OSError):
        request.touch()
        while request.exists() and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)


def record(event: Event) -> None:
    workspace.journal.record(event)


def unsupported(error: Exception) -> None:
    message = f"this vLLM is not recognised: {type(error).__name__}: {error}"
    record(Unsupported(message))
