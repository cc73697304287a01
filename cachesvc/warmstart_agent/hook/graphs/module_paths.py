"""A module's path in its model. vLLM gives a compiled module no prefix of its own."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# By id, since a module may define equality. torch tells us of each submodule as it is attached.
_parents: dict[int, tuple[weakref.ref[Any], list[weakref.ref[Any]]]] = {}
_handles: list[Any] = []


def track() -> None:
    if not _handles:
        register = torch.nn.modules.module.register_module_module_registration_hook
        _handles.append(register(_remember))


@contextmanager
def paused() -> Iterator[None]:
    """A forward that slices a list of layers attaches modules, and Dynamo would guard our hook."""
    if not _handles:
        yield
        return
    _handles.pop().remove()
    try:
        yield
    finally:
        track()


def _remember(parent: Any, name: str, child: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and child is not None:
        parents = [*_living_parents(child), parent]
        _parents[id(child)] = (weakref.ref(child), [weakref.ref(one) for one in parents])


def path_of(module: Any) -> str:
    """Its name in the outermost module that holds it; empty for that one itself."""
    path, seen, ancestor = "", {id(module)}, module
    while (parents := _living_parents(ancestor)) and id(ancestor := parents[0]) not in seen:
        seen.add(id(ancestor))
        path = next((name for name, held in ancestor.named_modules() if held is module), path)
    return path


def _living_parents(module: Any) -> list[Any]:
    child, parents = _parents.get(id(module), (None, []))
    if child is None or child() is not module:
        return []
    return [parent for one in parents if (parent := one()) is not None]
