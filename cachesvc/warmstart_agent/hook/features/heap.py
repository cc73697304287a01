"""Keeping what was imported out of the garbage collector's way until the worker is warm.

vLLM thaws the whole heap as it captures, and each later collection then walks the million objects
that imports made. Here nothing is thawed, and nothing more is frozen from the making of the model
until vLLM freezes all for good. So whatever can own GPU memory is collected where stock vLLM
would collect it.
"""

import gc
import multiprocessing
import sys
from functools import cache
from typing import Any

from warmstart_agent.engine.entry_points import WORKER
from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.wrapping import Stock, wrap

_FREEZE, _UNFREEZE = gc.freeze, gc.unfreeze


@Feature(
    "keeping the imports frozen",
    {WORKER: "Worker.load_model Worker.compile_or_warm_up_model"},
    shortcut=Shortcut.FROZEN_HEAP,
).patch
def _keep_frozen(module: Any) -> None:
    @wrap(module.Worker, "load_model")
    def load_model(stock: Stock, worker: Any, *args: Any, **kwargs: Any) -> Any:
        # In a program's own process, a failed start would leave its objects uncollected.
        if multiprocessing.parent_process():
            _freeze_until_warm(worker.__class__)
        return stock(worker, *args, **kwargs)


@cache
def _freeze_until_warm(owner: Any) -> None:
    """On the platform's own class: a method bound to the worker would hide later patches."""
    gc.collect()
    gc.freeze()
    gc.freeze, gc.unfreeze = _freeze_only_for_good, lambda: None
    wrap(owner, "compile_or_warm_up_model")(_then_as_stock)


def _freeze_only_for_good() -> None:
    if sys._getframe(1).f_code.co_name == "freeze_gc_heap":  # and not for a capture
        _FREEZE()


def _then_as_stock(warm_up: Stock, *args: Any, **kwargs: Any) -> Any:
    try:
        return warm_up(*args, **kwargs)
    finally:
        gc.freeze, gc.unfreeze = _FREEZE, _UNFREEZE
