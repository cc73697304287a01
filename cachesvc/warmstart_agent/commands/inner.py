"""The agent that hook/find.py starts where it finds vLLM. Its options come as variables."""

import os
import signal
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from warmstart_agent.engine.entry_points import (
    INJECT_VARIABLE,
    LATER_VARIABLES,
    LAUNCHER_VARIABLE,
    WORKSPACE_VARIABLE,
    server_head,
)
from warmstart_agent.engine.processes import descendants
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason
from warmstart_core.util.log import say

# All else is imported late, so that a fault in it can still end in stock vLLM.

_REPORT_SECONDS = 2  # vLLM's start waits for it
_PROBED_VARIABLE, _PROBE_SECONDS = "WARMSTART_JOB_IS_PROBED", 60


def main() -> NoReturn:
    place, *argv = sys.argv[1:]
    command, inherited = os.environ.pop(INJECT_VARIABLE), descendants(os.getpid(), set())
    for name in (WORKSPACE_VARIABLE, LATER_VARIABLES):  # a Python launcher's
        os.environ.pop(name, None)
    if command == "prewarm":
        sys.exit(_prewarm(argv))
    try:
        sys.exit(_work_beside(argv) if place == "program" else _run(argv))
    except Exception as error:
        if isinstance(error, CommandError) and LAUNCHER_VARIABLE in os.environ:
            say(f"error: {error}")
            sys.exit(error.code)
        _give_up(error)
    if place == "program":
        sys.exit(0)
    for pid in descendants(os.getpid(), inherited):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execv(argv[0], argv)


def _run(argv: list[str], command: str = "run") -> int:
    from warmstart_agent.supervisor.launcher import Notes

    Notes.from_above().note_found()
    return int(import_module(f"warmstart_agent.commands.{command}").main(["--", *argv]))


def _prewarm(argv: list[str]) -> int:
    from warmstart_agent.supervisor.launcher import Notes

    code = 1
    Notes.from_above().note_exit(ExitCode.VLLM_FAILED, is_final=False)  # should we be killed
    try:
        if not server_head(argv):
            why = "an engine inside a program cannot be verified; its first start fills the cache"
            raise CommandError(f"nothing was published: {why}", ExitCode.UNSUPPORTED)
        code = _run(argv, "prewarm")
    except CommandError as error:
        say(f"error: {error}")
        code = error.code
    finally:
        Notes.from_above().note_exit(code)
    if code and _PROBED_VARIABLE in os.environ and LAUNCHER_VARIABLE not in os.environ:
        # The script above us might hide our code, so we hold it until the Job's probe has failed.
        time.sleep(0 if os.getpid() == 1 else _PROBE_SECONDS)
    return code


def _work_beside(argv: list[str]) -> int:
    from warmstart_agent.commands.options import parse_settings
    from warmstart_agent.engine.child import hold_signals
    from warmstart_agent.supervisor.launcher import Notes
    from warmstart_agent.supervisor.serve import work_beside

    hold_signals()
    Notes.from_above().note_found()
    work_beside(parse_settings("run", ["--", *argv]))
    return 0


def _give_up(error: Exception) -> None:
    """The options may be what failed, so this reads only those that lead to the service."""
    if not isinstance(error, CacheError):
        error = CacheError(
            Reason.AGENT_FAILED, f"{type(error).__name__}: {error}".removeprefix("CommandError: ")
        )
    say(f"bypass ({error.reason}), {error}")
    with suppress(Exception):
        from warmstart_agent.commands.options import add_store_options, store_of
        from warmstart_core.flags import Parser
        from warmstart_core.formats.report import Report
        from warmstart_core.util.deadline import within

        report, file = Report.bypass(error), os.environ.get("WARMSTART_REPORT")
        report.write(Path(file) if file else None)
        add_store_options(parser := Parser("run", ""))
        store = store_of(parser.parse_args([]))
        within(_REPORT_SECONDS, "the report", lambda: store.send_report(report.encode()))
