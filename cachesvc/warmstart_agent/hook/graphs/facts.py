"""The facts that Dynamo specialised on. vLLM throws those guards away; we check them once.

A guard's source is a Python expression over `L`, the arguments of `forward`, and `G`, its globals.
Sources are stored as a tree of short steps, such as `_.weight`, so that each is evaluated once.
"""

import builtins
import hashlib
import importlib
import inspect
import re
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo import guards as dynamo
from torch._dynamo import trace_rules
from torch._dynamo.variables import functions as dynamo_functions
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from warmstart_agent.hook import variables
from warmstart_agent.hook.graphs import guards
from warmstart_agent.hook.graphs.values import Describer, IndescribableError, qualified_name
from warmstart_core.formats.shown import hidden
from warmstart_core.util.digests import digest, shown

Facts = dict[str, list[Any]]

_NUMBERED_BUILTINS = re.compile(r"__builtins_dict___\d+")
_UNNAMED_SCOPE = re.compile(r"G\['___unnamed_scope\w*'\]")
_NAMED_BY_ADDRESS = re.compile(r"G\['(\w*_\d{7,}_c\d+)'\]")
_LONGEST_VALUE = 300
# Values whose identity means nothing, and may differ by what Python happened to intern.
_NO_IDENTITY = (types.NoneType, int, float, complex, str, bytes, tuple, frozenset, types.CodeType)


class _Globals:
    """`forward`'s globals, with the names that Dynamo adds to them while it traces."""

    def __init__(self, real: dict[str, Any]) -> None:
        self._real = real

    def __getitem__(self, name: str) -> Any:
        if name.startswith("__import_"):
            return importlib.import_module(name.removeprefix("__import_").replace("_dot_", "."))
        if _NUMBERED_BUILTINS.fullmatch(name):
            return vars(builtins)
        return self._real[name]


def scope_of(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    function = getattr(module.forward, "__func__", module.forward)
    own = (module,) if function is not module.forward else ()
    bound = inspect.signature(function, follow_wrapped=False).bind(*own, *args, **kwargs)
    bound.apply_defaults()
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    local = {name: cell.cell_contents for name, cell in cells} | bound.arguments
    helpers = {**SYMPY_INTERP, **dynamo._get_closure_vars()}
    return {**helpers, "L": local, "G": _Globals(function.__globals__)}


class _Reader:
    """Evaluates the steps of a source tree in order, and observes their values."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.describe = Describer()
        self.values: list[Any] = []
        self._first_with_id: dict[int, int] = {}
        self._step = cache(lambda step: eval(f"lambda _: {step}", scope))

    def read(self, parent: int | None, step: str) -> Any:
        """Take the next step. Its value's kind and aliases are facts, guarded or not."""
        value = self._step(step)(None if parent is None else self.values[parent])
        index = len(self.values)
        self.values.append(value)
        if isinstance(value, types.FunctionType):
            kind = self.describe.function(value)
        else:
            kind = qualified_name(type(value))
        if isinstance(value, _NO_IDENTITY):
            return kind
        first = self._first_with_id.setdefault(id(value), index)
        return kind if first == index else [kind, first]

    def observe(self, source: int, guard_type: str, argument: Any) -> Any:
        seen = guards.OBSERVERS[guard_type](self.describe, self.values[source], argument)
        if isinstance(seen, str) and len(seen) > _LONGEST_VALUE:
            return f"{digest(seen)[:16]} {seen[:_LONGEST_VALUE]}"
        return seen


class _Recorder:
    def __init__(self, scope: dict[str, Any], output_graph: Any) -> None:
        self._scope, self._graph = scope, output_graph
        self._reader = _Reader(scope)
        self._indices: dict[str, int] = {}
        self._facts: Facts = {"sources": [], "guards": [], "shapes": []}

    def record(self) -> Facts:
        # Unnamed scopes come last: they are reached through the functions that the others name.
        def order(guard: Any) -> tuple[bool, str, str]:
            return bool(_UNNAMED_SCOPE.search(guard.name)), guard.name, guard.create_fn_name()

        for guard in sorted(self._graph.guards, key=order):
            try:
                self._add(guard, guard.create_fn_name())
            except Exception as error:
                what = error if isinstance(error, IndescribableError) else repr(error)
                raise IndescribableError(
                    f"it depends on {guard.name or 'shapes'}: {what}"
                ) from None
        return self._facts

    def _add(self, guard: Any, guard_type: str) -> None:
        if guard_type == "SHAPE_ENV":
            self._facts["shapes"] = [code for code in guard.code_list or () if self._holds(code)]
        elif guard_type == "DUPLICATE_INPUT":  # aliasing is a fact of each source
            self._index(guard.originating_source)
            self._index(guard.create_fn.keywords["source_b"])
        elif guard_type in guards.OBSERVERS:
            subject, argument = guards.read(guard, self._reader.describe, self._graph)
            source = self._index(subject)
            seen = self._reader.observe(source, guard_type, argument)
            seen = hidden(seen) if "environ" in guard.name and _is_text(seen) else seen
            self._facts["guards"].append([source, guard_type, argument, seen])
        elif guard_type not in guards.GLOBAL:
            raise IndescribableError(f"a guard of the unknown type {guard_type}")

    def _holds(self, code: str) -> bool:
        if not eval(code, self._scope):
            raise IndescribableError(f"{code} does not hold")
        return True

    def _index(self, source: Any) -> int:
        name = source.name
        if name not in self._indices:
            base = getattr(source, "base", None)
            if base is not None and base.name == name:  # a wrapper that only marks its base
                return self._index(base)
            if base is not None and base.name and base.name in name:
                parent, step = self._index(base), name.replace(base.name, "_", 1)
            elif _UNNAMED_SCOPE.fullmatch(name):
                parent, step = self._function_with_globals(source.global_name), "_.__globals__"
            else:
                parent, step = None, name
            step = _NAMED_BY_ADDRESS.sub(self._import_of, step)
            self._indices[name] = len(self._facts["sources"])
            self._facts["sources"].append([parent, step, self._reader.read(parent, step)])
        return self._indices[name]

    def _import_of(self, found: re.Match[str]) -> str:
        value = self._graph.global_scope[found[1]]
        if not isinstance(value, types.ModuleType):
            raise IndescribableError(f"the address of a {qualified_name(type(value))}")
        return f"G['__import_{value.__name__.replace('.', '_dot_')}']"

    def _function_with_globals(self, name: str) -> int:
        wanted = self._graph.global_scope[name]
        for index, value in enumerate(self._reader.values):
            if getattr(value, "__globals__", None) is wanted:
                return index
        raise IndescribableError("the globals of a generated function")


class Recording:
    """The facts of one trace, or why they cannot be had."""

    def __init__(self) -> None:
        self.facts: Facts | None = None
        self.problem: str | None = None


@contextmanager
def recording(scope: dict[str, Any], forward: types.CodeType) -> Iterator[Recording]:
    result = Recording()
    stock_build = dynamo.CheckFunctionManager.__init__
    stock_constant = dynamo_functions.invoke_and_store_as_constant

    def build_guards(manager: Any, code: Any, output_graph: Any, *args: Any, **kwargs: Any) -> None:
        with variables.watching(False):
            stock_build(manager, code, output_graph, *args, **kwargs)
        if code is forward and result.facts is None:
            try:
                with torch._C.DisableTorchFunction(), variables.watching(False):
                    result.facts = _Recorder(scope, output_graph).record()
            except Exception as error:
                result.problem = str(error)

    def store_constant(tracer: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        # Dynamo guards nothing that such a function reads. vLLM's and torch's own read only their
        # software and configuration, which the signature has.
        if not qualified_name(function).startswith(("vllm.", "torch.")):
            result.problem = f"it assumes that {qualified_name(function)} returns a constant"
        return stock_constant(tracer, function, *args, **kwargs)

    with (
        patch.object(dynamo.CheckFunctionManager, "__init__", build_guards),
        patch.object(dynamo_functions, "invoke_and_store_as_constant", store_constant),
    ):
        yield result
    if result.facts is None and result.problem is None:
        result.problem = "Dynamo built no guards for it"


def traced_files(compiled: Any) -> list[tuple[str, str]]:
    modules = sorted({source.module for source in compiled.source_info().inlined_sources})
    return [(name, _source_digest(name)) for name in modules]


@cache
def _source_digest(module: str) -> str:
    try:
        source = Path(inspect.getfile(importlib.import_module(module))).read_bytes()
    except (ImportError, OSError, TypeError):
        return ""
    return hashlib.sha256(source).hexdigest()


def first_difference(facts: Facts, scope: dict[str, Any]) -> str | None:
    """The first fact that does not hold here, as `self.scale: 1.0 -> -3.0`."""
    _prepare_as_for_tracing(module for module, _ in facts["files"])
    reader, sources = _Reader(scope), facts["sources"]
    guards_of: list[list[Any]] = [[] for _ in sources]
    for fact in facts["guards"]:
        guards_of[fact[0]].append(fact)
    for module, source_digest in facts["files"]:
        if _source_digest(module) != source_digest:
            return f"the source of {module} has changed"
    with torch._C.DisableTorchFunction():
        for index, (parent, step, kind) in enumerate(sources):
            try:
                found_kind = reader.read(parent, step)
                for _, guard_type, argument, expected in guards_of[index]:
                    found = reader.observe(index, guard_type, argument)
                    if found != expected and hidden(found) != expected:
                        asked = f" has {argument!r}" if isinstance(expected, bool) else ""
                        return _changed(_name(sources, index) + asked, expected, found)
            except Exception as error:
                return f"{_name(sources, index)} cannot be read: {type(error).__name__}"
            if found_kind != kind:
                old, new = (_kind_text(sources, one) for one in (kind, found_kind))
                return _changed(_name(sources, index), old, new)
        for code in facts["shapes"]:
            try:
                if not eval(code, scope):
                    return f"{_readable(code)} does not hold"
            except Exception as error:
                return f"{_readable(code)} cannot be read: {type(error).__name__}"
    return None


def _prepare_as_for_tracing(modules: Iterable[str]) -> None:
    """Dynamo sets up some libraries, such as einops, when a trace first meets them."""
    for package in {module.partition(".")[0] for module in modules}:
        for initialise in trace_rules._lazy_module_init.pop(package, ()):
            initialise()


def _changed(name: str, old: Any, new: Any) -> str:
    if _is_text(old) or _is_text(new):  # any text may be a secret
        return f"{name} has changed"
    return f"{name}: {shown(old)} -> {shown(new)}"


def _is_text(described: Any) -> bool:
    return bool(re.search(r"['\"]|^hidden ", str(described)))


def _kind_text(sources: list[Any], kind: Any) -> str:
    return kind if isinstance(kind, str) else f"the same object as {_name(sources, kind[1])}"


def _name(sources: list[Any], index: int) -> str:
    def expression(index: int) -> str:
        parent, step, _ = sources[index]
        if parent is None:
            return str(step)
        return re.sub(r"\b_\b", lambda _: expression(parent), step, count=1)

    return _readable(expression(index))


def _readable(expression: str) -> str:
    expression = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", expression)
    expression = re.sub(r"\b[LG]\['(?:__import_)?(\w+)'\]", r"\1", expression)
    return expression.replace("_dot_", ".")
