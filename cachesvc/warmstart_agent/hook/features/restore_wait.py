"""Waiting for the restore as late as is safe, so that the weights load beside it.

vLLM waits after its imports only for what it reads at once. It waits for the kernels when a
compiler makes a folder, which each does before it looks there, or else once the weights are read.
"""

import os
import sys
import time
import traceback
from functools import cache
from typing import Any

from warmstart_agent.engine.internals import PLUGINS
from warmstart_agent.hook import FINDER, session
from warmstart_agent.hook.features import content
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import record, wait_while, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import KernelsAwaited, RestoreAwaited, RestoreNeeded

# FlashInfer makes a folder as it is imported, and Inductor whenever it is asked for the path.
_NOT_COMPILING = ("<module>", "cache_dir")
_KERNEL_FOLDERS = tuple(f"{workspace.root / kind.directory}/" for kind in workspace.kernel_kinds)

_waits_after_reading = False


_FIRST_FILES = Feature("waiting for the restore", PLUGINS, is_required=True)


@_FIRST_FILES.patch
def _wait_after_imports(plugins: Any) -> None:
    """Every vLLM process loads its plugins after its imports, and before it reads a cache."""

    @wrap(plugins, "load_general_plugins")
    def load_general_plugins(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        _for_first_files()
        return stock(*args, **kwargs)


@cache
def _for_first_files() -> None:
    FINDER.end_of_imports()
    began = time.monotonic()
    record(RestoreNeeded())
    wait_while(workspace.restoring_first.exists)
    if workspace.restoring.exists():
        wrap(os, "mkdir")(_make_folder)
    with _FIRST_FILES.guarded():
        session.launch()
    content.follow_graphs()
    record(RestoreAwaited(time.monotonic() - began))


def for_everything() -> None:
    _for_first_files()
    for_kernels()


def for_kernels() -> None:
    if workspace.restoring.exists():
        began = time.monotonic()
        wait_while(workspace.restoring.exists)
        record(KernelsAwaited(time.monotonic() - began))


def before_loading() -> None:
    if not _waits_after_reading:
        for_kernels()


@Feature(
    "reading the weights during the restore",
    {"vllm.model_executor.model_loader.utils": "process_weights_after_loading"},
).patch
def _wait_after_reading(loader_utils: Any) -> None:
    """Preparing the weights may run DeepGEMM's compiler, which is not in Python."""
    global _waits_after_reading

    @wrap(loader_utils, "process_weights_after_loading")
    def process_weights_after_loading(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        for_kernels()
        return stock(*args, **kwargs)

    _waits_after_reading = True


def _make_folder(stock: Stock, path: Any, *args: Any, **kwargs: Any) -> None:
    is_a_compilers = f"{os.fsdecode(path)}/".startswith(_KERNEL_FOLDERS)
    if is_a_compilers and workspace.restoring.exists() and _caller() not in _NOT_COMPILING:
        for_kernels()
    stock(path, *args, **kwargs)


def _caller() -> str:
    """Above `_make_folder` and its wrapper."""
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe(3)))
    return next((name for name in names if name not in ("mkdir", "makedirs")), "")
