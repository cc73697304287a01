"""Noting which variables this process reads while vLLM starts, and on whose behalf."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_KEYED = ("vllm", "torch", "triton", "warmstart_agent", "warmstart_core")  # by the launch key
_ENVIRON: Any = os._Environ
_stock_get, _stock_iter = _ENVIRON.__getitem__, _ENVIRON.__iter__

read: set[str] = set()
by_plugins: set[str] = set()  # these may have decided what is compiled
MODELS_OWN = {"transformers_modules"}
plugins = set(MODELS_OWN)  # and the packages that the agent names
is_compiling = False

_listed: dict[str, str] = {}


def _get(environment: Any, name: Any) -> Any:
    # Going through all of them, as for a subprocess, is no sign that one mattered.
    if environment is os.environ and _listed.get(name) is not name:
        read.add(name)
        if name not in by_plugins and _may_shape_a_graph(sys._getframe(1)):
            by_plugins.add(name)
    return _stock_get(environment, name)


def _iter(environment: Any) -> Iterator[Any]:
    for name in _stock_iter(environment):
        _listed[name] = name
        yield name


# Dynamo traces these in their place, if it meets them.
vars(_get)["_torchdynamo_inline"], vars(_iter)["_torchdynamo_inline"] = _stock_get, _stock_iter


def watch(is_on: bool = True) -> None:
    _ENVIRON.__getitem__, _ENVIRON.__iter__ = (_get, _iter) if is_on else (_stock_get, _stock_iter)


@contextmanager
def watching(is_on: bool) -> Iterator[None]:
    was_on = _ENVIRON.__getitem__ is _get
    watch(is_on)
    try:
        yield
    finally:
        watch(was_on)


def _may_shape_a_graph(frame: FrameType | None) -> bool:
    """Beside a compile, only a plugin's reading counts: any library reads all sorts at import."""
    while frame and package_of(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    if frame is None or package_of(frame) in _KEYED:
        return False
    if is_compiling or _is_loose_torch_code(frame):
        return True
    while frame and package_of(frame) not in plugins:
        frame = frame.f_back
    return frame is not None


def _is_loose_torch_code(frame: FrameType) -> bool:
    """As a mounted worker class is. A program's own script reads what is new at each run."""
    is_installed = "-packages/" in frame.f_code.co_filename
    return "torch" in frame.f_globals and not is_installed and not package_of(frame).endswith("__")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
