"""Two habits of Inductor that would make a hit build C++ again."""

import threading
from functools import cache
from typing import Any

from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import current_graph, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import EntryRestored
from warmstart_agent.workspace.kinds import INDUCTOR
from warmstart_core.util.errors import Reason


@Feature(
    "skipping Inductor's precompiled header", {"torch._inductor.codecache": "_precompile_header"}
).patch
def _defer_header(codecache: Any) -> None:
    """Inductor builds a 150 MB header before it looks whether the kernel is there already."""

    @cache
    def had_kernels_at_first() -> bool:
        return any((workspace.root / INDUCTOR.directory).glob("*/*.main.so"))

    @wrap(codecache, "_precompile_header")
    def precompile_header(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        graph = current_graph.get()
        is_compiling = graph and graph.refusal and graph.refusal.reason is not Reason.DISABLED
        were_restored = had_kernels_at_first() or workspace.journal.events(EntryRestored)
        return None if were_restored and not is_compiling else stock(*args, **kwargs)


@Feature("probing the CPU once", {"torch._inductor.cpu_vec_isa": "valid_vec_isa_list"}).patch
def _probe_once(isa: Any) -> None:
    """vLLM loads pieces on several threads, and Inductor's probe edits shared flags as it runs.

    With a flag doubled or lost, the probe and every C++ kernel get other names and are built again.
    """
    lock = threading.RLock()

    @wrap(isa, "valid_vec_isa_list")
    def valid_vec_isa_list(stock: Stock) -> Any:
        with lock:
            return stock()
