"""Noting which packages this process uses, and which it has looked for in vain.

An entry of another launch key is used only if none of those has changed. See key/packages.py.
"""

import sys
from contextlib import suppress
from types import FrameType

from warmstart_agent.hook import variables
from warmstart_agent.hook.session import record
from warmstart_agent.workspace.journal import ModulesUsed

_SIGNS_OF_TORCH = ("torch", "triton", "nn")  # among a module's globals
_FAR_FROM_THE_MODEL = ("vllm.benchmarks", "vllm.entrypoints")
_BETWEEN = {*sys.stdlib_module_names, "warmstart_agent"}

_looked_for: set[str] = set()
_noted: list[object] = []


def note_search(name: str) -> None:
    """transformers and others look for dozens of packages that no model of vLLM's uses."""
    frame: FrameType | None = sys._getframe()
    while frame and variables.package_of(frame) in _BETWEEN:
        frame = frame.f_back
    if frame and not str(frame.f_globals.get("__name__")).startswith(_FAR_FROM_THE_MODEL):
        asker = variables.package_of(frame)
        if variables.is_compiling or asker in ("vllm", "triton", *variables.plugins):
            _looked_for.add(name)


def note() -> None:
    if _noted == (state := [len(sys.modules), len(_looked_for)]):
        return
    _noted[:] = state
    loaded, with_torch = set(), set()
    for name, module in sys.modules.copy().items():
        with suppress(AttributeError):
            held = object.__getattribute__(module, "__dict__")  # a lazy module would load itself
            loaded.add(package := name.partition(".")[0])
            if not held.keys().isdisjoint(_SIGNS_OF_TORCH):
                with_torch.add(package)
    groups = (with_torch, loaded - with_torch, _looked_for - loaded)
    record(ModulesUsed(*(sorted(group - sys.stdlib_module_names) for group in groups)))
