"""Telling the agent of vLLM's errors. The last lines of its log only point back to the first."""

import logging
import multiprocessing.process
import sys
import traceback
from typing import Any

from warmstart_agent.hook.session import IS_PROGRAM, record
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import Failed

_LONGEST = 600
_ENGINE_LOGGERS = ("vllm.v1.engine.core", "vllm.v1.executor.")


def note_errors() -> None:
    @wrap(logging.Logger, "exception")
    def exception(stock: Stock, logger: logging.Logger, *args: Any, **kwargs: Any) -> None:
        if logger.name.startswith(_ENGINE_LOGGERS):
            _note(sys.exception(), Failed.ENGINE)
        stock(logger, *args, **kwargs | {"stacklevel": kwargs.get("stacklevel", 1) + 2})

    @wrap(multiprocessing.process.BaseProcess, "run")
    def run(stock: Stock, process: Any) -> None:
        """Ctrl-C reaches each process, and the agent says once what has happened."""
        try:
            stock(process)
        except KeyboardInterrupt:
            if not str(getattr(process._target, "__module__", "")).startswith("vllm."):
                raise
            sys.exit(1)

    @wrap(sys, "excepthook")
    def excepthook(stock: Stock, *details: Any) -> None:
        if not isinstance(details[1], KeyboardInterrupt) or IS_PROGRAM:
            stock(*details)
        _note(details[1], Failed.VLLM if _came_through_vllm(details[1]) else Failed.PROGRAM)


def _came_through_vllm(error: BaseException | None) -> bool:
    """A program may have raised an error of its own for one of vLLM's."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if any(str(one.f_globals.get("__name__")).startswith("vllm.") for one in frames):
            return True
        seen.append(error)
        error = error.__cause__ or error.__context__
    return False


def _note(error: BaseException | None, origin: str) -> None:
    if isinstance(error, Exception):
        record(Failed(" ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST], origin))
