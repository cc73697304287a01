"""What the hook does as a process is about to import vLLM."""

import functools
import json
import multiprocessing.process
import multiprocessing.util
import os
import sys
from contextlib import suppress
from typing import Any

from warmstart_agent.engine.entry_points import LATER_VARIABLES
from warmstart_agent.hook import FINDER, builds, errors, modules, variables
from warmstart_agent.hook.preload import fork, import_log, parent
from warmstart_agent.hook.session import launch, record, workspace
from warmstart_agent.workspace.journal import EarlyProcessUnused
from warmstart_agent.workspace.process_tree import BEGUN


def before_vllm() -> None:
    builds.note_commands()
    errors.note_errors()
    with suppress(OSError, LookupError, ValueError):  # the wait for the restore reports that
        variables.plugins.update(launch().get("plugins", ()))
    variables.watch()
    FINDER.at_each_package = modules.note_search
    if moved := os.environ.get(LATER_VARIABLES):
        os.environ.update(json.loads(moved))
        return  # no early processes: a program's own code runs in its children before their imports
    stock = multiprocessing.util.spawnv_passfds
    multiprocessing.util.spawnv_passfds = functools.partial(parent.spawn, stock)
    if "--multiprocessing-fork" in sys.orig_argv:
        _note_imports()
    elif not FINDER.is_early_process:
        FINDER.at_each_import = [_start_early_processes]


def _start_early_processes(_: str) -> None:
    """The preload plan comes with the look-up, a moment after we began."""
    is_over, has_come = not workspace.restoring_first.exists(), workspace.preload_plan.exists()
    if is_over or has_come:
        FINDER.at_each_import = []
    if not has_come:
        return
    try:
        plan = json.loads(workspace.preload_plan.read_bytes())
        processes = plan["processes"] if plan["pid"] == os.getpid() else []
        if plan["may_fork"] and fork.suits(processes):
            fork.prefer(has_workers=bool(processes[0]["children"]))
            return
        for node in processes:
            parent.waiting.append(parent.start(node, plan["mode"]))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        record(EarlyProcessUnused(f"it could not be started: {error!r}"))


def _note_imports() -> None:
    process: Any = multiprocessing.process.BaseProcess
    stock = process._bootstrap

    def bootstrap(*args: Any, **kwargs: Any) -> Any:
        process._bootstrap = stock
        import_log.note(BEGUN)
        return stock(*args, **kwargs)

    process._bootstrap = bootstrap
    FINDER.at_each_import = [import_log.note_if_outermost]
