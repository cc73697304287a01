"""Two things that vLLM does at the end of its warm-up, and that serving does not need."""

import os
import sys
from typing import Any

from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.wrapping import Stock, wrap

_put_off: list[Stock] = []


@Feature(
    "not importing TileLang only to watch it",
    {"vllm.utils.jit_monitor": "_setup_tilelang_jit_hook"},
    shortcut=Shortcut.CHORES,
).patch
def _put_off_watching(monitor: Any) -> None:
    @wrap(monitor, "_setup_tilelang_jit_hook")
    def watch(stock: Stock) -> None:
        stock() if "tilelang" in sys.modules else _put_off.append(stock)


@Feature("watching TileLang", {"tilelang": ""}, shortcut=Shortcut.CHORES).patch
def _watch_now(_: Any) -> None:
    while _put_off:
        _put_off.pop()()


@Feature(
    "leaving Inductor's patterns to a compile",
    {"vllm.compilation.compiler_interface": "trigger_inductor_lazy_init"},
    shortcut=Shortcut.CHORES,
).patch
def _skip_patterns(interface: Any) -> None:
    """vLLM sets them up early only so that they cannot trip this debugging check later."""
    if not os.environ.get("VLLM_GPU_SYNC_CHECK"):
        interface.trigger_inductor_lazy_init = lambda *_, **__: None
