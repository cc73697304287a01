"""Saving a compiled module's whole function, so that a later start loads it without tracing."""

import dis
import functools
import itertools
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch


def save(compiled: Any, module: Any, path: Path, globals_before: set[str]) -> None:
    """Raises if it cannot be saved, or if no other process could load it."""
    runtime, found = compiled._artifacts.runtime_env, module.forward.__globals__
    carried = {*runtime.import_sources, *runtime.used_globals, compiled._artifacts.backend_id}
    for name in runtime.external_refs & (found.keys() - globals_before - carried):
        if not isinstance(found[name], types.ModuleType):
            raise ValueError(f"its code needs {name}, which exists only in the process that traced")
        runtime.import_sources[name] = found[name].__name__
    path.parent.mkdir(parents=True, exist_ok=True)
    compiled.save_compiled_function(str(path), external_data=_external(runtime.closure))


def load(stock_load: Callable[[Any, str], Any], module: Any, path: Path) -> Any:
    data = _external(module.forward.__closure__)
    with_closure = functools.partial(torch.compiler.load_compiled_function, external_data=data)
    with patch.object(torch.compiler, "load_compiled_function", with_closure):
        return stock_load(module, str(path))


def _external(closure: Any) -> dict[str, Any]:
    """A decorated forward, as in transformers, closes over what cannot be pickled.

    Each process has that closure already, and its cells are among the facts.
    """
    return {"closure": closure} if closure else {}


def assigns_buffers(compiled: Any) -> bool:
    """vLLM refuses that under CUDA graphs, but looks for it only on the traced route."""
    pairs = itertools.pairwise(dis.get_instructions(compiled._artifacts.runtime_env.bytecode))
    return any((one.argval, other.argval) == ("_buffers", "update") for one, other in pairs)
