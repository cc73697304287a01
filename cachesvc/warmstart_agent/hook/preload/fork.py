"""Letting vLLM fork its processes, which then have nothing to import, where that is safe.

`vllm serve` spawns by default, since a fork breaks a GPU driver that is in use, and loses threads.
"""

import gc
import multiprocessing
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.hook import variables
from warmstart_agent.hook.session import record, takes
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import EarlyProcessUnused
from warmstart_agent.workspace.process_tree import Node

_METHOD = "VLLM_WORKER_MULTIPROC_METHOD"
_DRIVER_FILES = ("nvidia-uvm", "kfd")  # opened as CUDA or ROCm begins, and not by NVML


def has_touched_a_driver() -> bool:
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if Path(os.readlink(f"/proc/self/fd/{number}")).name in _DRIVER_FILES:
                return True
    return False


def suits(processes: list[Node]) -> bool:
    """Of one engine and its workers."""
    return (
        takes(Shortcut.FORK)
        and _METHOD not in os.environ
        and len(processes) == 1
        and _can_be_forked(processes[0])
        and threading.active_count() == 1  # a tracer has more
        and variables.plugins == variables.MODELS_OWN  # a plugin may expect to load in each process
    )


def _can_be_forked(node: Node) -> bool:
    return (
        not node.get("after_driver")
        and "LD_PRELOAD" not in node["variables"]  # as the CPU back end sets
        and all(map(_can_be_forked, node["children"]))
    )


def prefer(has_workers: bool) -> None:
    """vLLM still spawns where it knows that it must."""
    os.environ[_METHOD], server = "fork", os.getpid()

    @wrap(multiprocessing, "get_context")
    def get_context(stock: Stock, method: str | None = None) -> Any:
        # A process with a model forks only for its libraries, which know of its driver.
        is_ours = method == "fork" and (
            os.getpid() == server or (has_workers and os.getppid() == server)
        )
        if is_ours and has_touched_a_driver():
            record(EarlyProcessUnused("vLLM had used the GPU's driver, and could not fork"))
            method = os.environ[_METHOD] = "spawn"
        elif is_ours:
            gc.freeze()  # or each side's collections would copy every page
        return stock(method)
