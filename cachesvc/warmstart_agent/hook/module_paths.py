"""A module's path in its model. vLLM gives a compiled module no prefix of its own."""

import weakref
from typing import Any

import torch

# By id, since a module may define equality. torch tells us of each submodule as it is attached.
_parents: dict[int, tuple[weakref.ref[Any], weakref.ref[Any]]] = {}


def track() -> None:
    def remember(parent: Any, name: str, child: Any) -> None:
        if child is not None and _parent(child) is None:
            _parents[id(child)] = (weakref.ref(child), weakref.ref(parent))

    torch.nn.modules.module.register_module_module_registration_hook(remember)


def path_of(module: Any) -> str:
    """Its name in the outermost module that holds it; empty for that one itself."""
    path, seen = "", {id(module)}
    ancestor = _parent(module)
    while ancestor is not None and id(ancestor) not in seen:
        seen.add(id(ancestor))
        path = next((name for name, held in ancestor.named_modules() if held is module), path)
        ancestor = _parent(ancestor)
    return path


def _parent(module: Any) -> Any:
    child, parent = _parents.get(id(module), (None, None))
    return parent() if child and parent and child() is module else None
