"""The hook in vLLM's processes. All that touches vLLM's or torch's private names is in here.

Every Python process below the agent runs this file, so it imports little until vLLM is imported.
"""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PATCHED_PACKAGES = ("vllm", "torch", "transformers", "uvicorn", "cutlass", "triton", "tilelang")
# Importing vLLM makes a million objects and little garbage; collecting takes a sixth of the time.
# A program may do work of its own before it starts an engine, so it still collects now and then.
_SERVER_GC_THRESHOLD, _PROGRAM_GC_THRESHOLD = 5_000_000, 200_000


class _Finder:
    def __init__(self) -> None:
        self.first_environment = dict(os.environ)
        self.is_early_process = False
        self.at_each_import: list[Callable[[str], None]] = []
        self.at_each_package: Callable[[str], None] = lambda _: None
        self._gc_threshold: tuple[int, ...] | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "vllm" and self._gc_threshold is None:
            self._begin()
        if path is None:
            self.at_each_package(name)
        for step in self.at_each_import:
            step(name)
        if name.partition(".")[0] not in _PATCHED_PACKAGES:
            return None
        from warmstart_agent.hook import features

        if name not in features.BY_PATCHED_MODULE:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        found = (f.find_spec(name, path, target) for f in others if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, features.apply)  # type: ignore[assignment]
        return spec

    def _begin(self) -> None:
        self._gc_threshold = gc.get_threshold()
        from warmstart_agent.hook.preload import start
        from warmstart_agent.hook.session import IS_PROGRAM

        gc.set_threshold(_PROGRAM_GC_THRESHOLD if IS_PROGRAM else _SERVER_GC_THRESHOLD)
        start.before_vllm()

    def catch_up(self) -> None:
        """With a vLLM that was imported before the hook."""
        self._begin()
        from warmstart_agent.hook import features

        for name in [name for name in features.BY_PATCHED_MODULE if name in sys.modules]:
            features.apply(sys.modules[name])
        # Its modules may hold the stock functions in which it would have waited.
        features.restore_wait.for_everything()

    def note_python_path(self) -> None:
        """A tracer may take itself off it, as Python starts."""
        if "PYTHONPATH" in os.environ:
            self.first_environment["PYTHONPATH"] = os.environ["PYTHONPATH"]

    def end_of_imports(self) -> None:
        ours = gc.get_threshold()[0]
        if self._gc_threshold and ours in (_SERVER_GC_THRESHOLD, _PROGRAM_GC_THRESHOLD):
            # vLLM freezes the heap once it is ready, after going through all this several times.
            if ours == _SERVER_GC_THRESHOLD:  # a program's own objects must stay collectable
                gc.freeze()
            gc.set_threshold(*self._gc_threshold)  # last, or a collection would begin at once


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


FINDER = _Finder()


def activate() -> None:
    sys.meta_path.insert(0, FINDER)
