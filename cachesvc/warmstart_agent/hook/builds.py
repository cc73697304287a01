"""Telling the agent of the compilers that Python runs, which may end before it can see them."""

import os
import shlex
import subprocess
from contextlib import suppress
from typing import Any

from warmstart_agent.hook.session import workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace import compilers


def note_commands() -> None:
    @wrap(subprocess.Popen, "__init__")
    def init(stock: Stock, process: Any, *args: Any, **kwargs: Any) -> None:
        stock(process, *args, **kwargs)
        _note(process.args, kwargs.get("cwd"))

    @wrap(os, "system")
    def system(stock: Stock, command: Any) -> Any:
        _note(command, None)
        return stock(command)


def _note(command: Any, folder: Any) -> None:
    with suppress(OSError, ValueError, TypeError):
        words = (
            shlex.split(command) if isinstance(command, str) else list(map(os.fsdecode, command))
        )
        if words[1:2] == ["-c"] and words[0].endswith("sh"):
            words = shlex.split(" ".join(words[2:3]))
        compilers.note(workspace, words, os.fsdecode(folder or os.getcwd()))
