"""Python values as text that is equal in two processes exactly when tracing would treat them alike.

Never `repr` of an unknown object: it may hold an address, which always differs, or weights.
"""

import dataclasses
import enum
import functools
import hashlib
import logging
import re
import sys
import types
from collections.abc import Iterable, KeysView, Mapping, Set
from pathlib import PurePath
from typing import Any

import torch

_MAX_DEPTH = 12
_LITERALS = (types.NoneType, bool, int, float, complex, str, bytes, range, types.EllipsisType)
_TORCH_NAMES = (
    torch.dtype,
    torch.device,
    torch.layout,
    torch.memory_format,
    torch.qscheme,
    torch.finfo,
    torch.iinfo,
    torch._C.DispatchKeySet,
    torch._ops.OperatorBase,
    torch._ops.OpOverloadPacket,
)
_BUILT_IN_CALLABLES = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
_HEAP_TYPE = 1 << 9


class IndescribableError(Exception):
    """The value's meaning cannot be carried to another process."""


def _short_digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:16]


def qualified_name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    return f"{getattr(value, '__module__', None) or ''}.{name}"


class Describer:
    """Remembers classes and code, so use one only while nothing can patch them."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}

    def value(self, value: Any, depth: int = 0) -> str:
        kind = type(value)
        if kind in _LITERALS:
            return repr(value)
        if depth > _MAX_DEPTH:
            raise IndescribableError(f"a {kind.__name__} that is nested too deeply")
        depth += 1
        if isinstance(value, type):
            return self.type(value)
        if isinstance(value, types.FunctionType):
            return self.function(value)
        if isinstance(value, types.CodeType):
            return self._code(value)
        if isinstance(value, types.ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, enum.Enum):
            return f"{qualified_name(kind)}.{value.name} = {self.value(value.value, depth)}"
        if isinstance(value, _TORCH_NAMES):
            return f"{kind.__name__} {value}"
        if isinstance(value, torch.Tensor | torch.nn.Module):
            raise IndescribableError(f"the contents of a {kind.__name__}")
        return (
            self._container(value, depth)
            or self._callable(value, depth)
            or self._object(value, depth)
        )

    def type(self, cls: Any) -> str:
        """By name and, since a plugin can replace a method under the same name, by its code."""
        if id(cls) not in self._known:
            self._known[id(cls)] = (cls, qualified_name(cls))  # for members that refer to it
            if own := [part for base in cls.__mro__ for part in self._members(base)]:
                self._known[id(cls)] = (cls, f"{qualified_name(cls)} {_short_digest(own)}")
        return self._known[id(cls)][1]

    def function(self, function: Any, depth: int = 0) -> str:
        """By its code, and the constants and functions that it holds; guards cover the rest."""
        held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            try:
                held.append(cell.cell_contents)
            except ValueError:  # not yet assigned
                held.append(...)
        parts = [self._code(function.__code__), *(self._held(item, depth) for item in held)]
        return f"function {qualified_name(function)} {_short_digest(parts)}"

    def _held(self, value: Any, depth: int) -> str:
        if type(value) in _LITERALS or isinstance(value, (enum.Enum, *_TORCH_NAMES)):
            return self.value(value)
        if depth < 3:
            if isinstance(value, types.FunctionType):
                return self.function(value, depth + 1)
            if isinstance(value, tuple):
                return str([self._held(item, depth + 1) for item in value])
        named = isinstance(value, (type, *_BUILT_IN_CALLABLES))
        return qualified_name(value if named else type(value))

    def _members(self, cls: Any) -> list[str]:
        # Compiling itself patches torch's classes. The module tree covers their `forward`.
        if not cls.__flags__ & _HEAP_TYPE or str(cls.__module__).partition(".")[0] == "torch":
            return []
        # A class that a function made may differ from its namesake in any attribute.
        importable = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
        parts = []
        for name, member in sorted(vars(cls).items()):
            member = member.fget if type(member) is property else member
            member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            # What `__init__` did shows in other facts, and the hook itself wraps one.
            if type(member) is types.FunctionType and name != "__init__":
                parts.append(f"{name} {self.function(member)}")
            elif not importable and not name.startswith("__"):
                parts.append(f"{name} {self._held(member, 0)}")
        return parts

    def _code(self, code: types.CodeType) -> str:
        """Without its file and line, which differ between installs and mean nothing."""
        if id(code) not in self._known:
            names = (code.co_names, code.co_varnames, code.co_freevars, code.co_argcount)
            parts = [code.co_code.hex(), code.co_exceptiontable.hex(), str(names)]
            parts += map(self.value, code.co_consts)
            self._known[id(code)] = (code, f"code {code.co_name} {_short_digest(parts)}")
        return self._known[id(code)][1]

    def _container(self, value: Any, depth: int) -> str | None:
        if isinstance(value, Mapping):
            items = [f"{self.value(k, depth)}: {self.value(v, depth)}" for k, v in value.items()]
        elif isinstance(value, tuple | list | KeysView):
            items = [self.value(item, depth) for item in value]
        elif isinstance(value, Set):  # its order depends on the hash seed
            items = sorted(self.value(item, depth) for item in value)
        elif isinstance(value, slice):
            items = [self.value(item, depth) for item in (value.start, value.stop, value.step)]
        else:
            return None
        return f"{type(value).__qualname__}({', '.join(items)})"

    def _callable(self, value: Any, depth: int) -> str | None:
        if isinstance(value, types.MethodType):
            owner = value.__self__
            owner = owner if isinstance(owner, type) else type(owner)
            return f"{self.value(value.__func__, depth)} of {self.type(owner)}"
        if isinstance(value, _BUILT_IN_CALLABLES):
            owner = getattr(value, "__self__", None)
            constant = owner is not None and isinstance(owner, (*_LITERALS, tuple, frozenset))
            return qualified_name(value) + (f" of {self.value(owner, depth)}" if constant else "")
        if isinstance(value, functools.partial):
            return f"partial{self.value((value.func, value.args, value.keywords), depth)}"
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return self.value(value.__wrapped__, depth)
        if isinstance(value, property):
            return self.value(value.fget, depth)
        return None

    def _object(self, value: Any, depth: int) -> str:
        kind = type(value)
        package = str(kind.__module__).partition(".")[0]
        name = self.type(kind)
        if kind is object:  # a sentinel: the aliasing facts tell one from another
            return name
        if isinstance(value, logging.Logger):
            return f"logger {value.name}"
        if isinstance(value, torch.Stream):
            return f"{name} on {value.device}"
        if isinstance(value, torch.distributed.ProcessGroup):
            return f"{name} {value.group_name}, rank {value.rank()} of {value.size()}"
        if isinstance(value, torch._library.custom_ops.CustomOpDef):
            return f"{name} {value._qualname}"
        if isinstance(value, re.Pattern):
            return f"{name} {value.pattern!r} {value.flags}"
        if isinstance(value, PurePath | types.UnionType | types.GenericAlias) or package in (
            "typing",
            "decimal",
            "fractions",
        ):
            return f"{name} {value}"
        if package == "numpy" and (callable(value) or not hasattr(value, "__len__")):
            return f"{name} {qualified_name(value) if callable(value) else repr(value)}"
        if package == "triton" and hasattr(value, "fn"):  # a kernel, or an autotuner around one
            inner = getattr(value, "cache_key", None) or self.value(value.fn, depth)
            return f"{name} {inner} {[str(config) for config in getattr(value, 'configs', ())]}"
        return f"{name} {self.value(_state(value), depth)}"


def _state(value: Any) -> Any:
    literal: Any
    for literal in (int, float, complex, str, bytes):
        if isinstance(value, literal):
            return (literal.__getnewargs__(value), getattr(value, "__dict__", None))
    if isinstance(value, dataclasses.Field):
        return value.name
    try:
        # As pickle sees it, which refuses an object whose state is hidden in C.
        return object.__reduce_ex__(value, 2)[1:3]
    except Exception:
        raise IndescribableError(f"the identity of a {qualified_name(type(value))}") from None
