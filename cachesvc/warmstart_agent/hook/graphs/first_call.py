"""A compiled module's first call: load its artifact, or compile and save one.

vLLM has two routes. Ahead of time, the whole function is saved and never traced again, so we check
the facts that the trace relied on. On the traced route every start traces, and the trace names the
pieces. A function that cannot be saved, or whose facts cannot be checked, takes the traced route.
"""

import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

from vllm import envs
from vllm.compilation.wrapper import TorchCompileWithNoGuardsWrapper
from vllm.config import set_current_vllm_config

from warmstart_agent.hook.graphs import facts, functions, selection
from warmstart_agent.hook.graphs.by_content import inductor_compiles
from warmstart_agent.hook.graphs.graph import Graph
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import write_json
from warmstart_core.util.log import say

Inputs = tuple[tuple[Any, ...], dict[str, Any]]


class _UnsavedError(Exception):
    """Why a function takes the traced route."""


class FirstCall:
    """Stands in for a module's compiled callable until first used: later calls cost nothing."""

    def __init__(self, module: Any, initialise: Callable[[Any], None]) -> None:
        """`initialise` is vLLM's own way to give the module that callable."""
        # vLLM traces transformers' models at every start, since it cannot save them. We can.
        self._stock_would_trace = not getattr(module, "_allow_aot_compile", True) and any(
            kind.__module__.startswith("transformers.") for kind in type(module).__mro__
        )
        self._stock_would_trace &= not envs.VLLM_DISABLE_COMPILE_CACHE
        if self._stock_would_trace:
            module._allow_aot_compile = True
        initialise(module)
        self._module, self._initialise = weakref.ref(module), initialise
        self._stock = module._compiled_callable
        self._graph: Graph | None = None

    def is_for(self, module: Any) -> bool:
        """False for a copy of the module, which shares this object."""
        return self._module() is module

    def load(self, stock_load: Callable[[Any, str], Any], args: Any, kwargs: Any) -> Any:
        module: Any = self._module()
        if module.compilation_config.backend == "eager":  # vLLM then traces, and saves nothing
            return None
        graph = self._graph = Graph(module, args, kwargs, traced=False)
        if not (choice := graph.choose()):
            return None
        with graph.active():
            loaded = functions.load(stock_load, module, graph.artifact.function)
        if loaded is None:
            message = f"vLLM could not load the graph of {graph.identity}; its log says why"
            graph.refusal = CacheError(Reason.LOAD_FAILED, message)
        if not graph.agree(loaded is not None):
            graph.start_afresh()
            return None
        self._step_aside()
        selection.offer(graph.forms[0], choice)
        graph.refusal = choice.refusal
        graph.finish()
        return loaded

    def aot_compile(self, inputs: Inputs) -> Any:
        module, graph = self._step_aside()
        if graph is None:
            graph = Graph(module, *inputs, traced=False)
            graph.keep_private("vLLM did not try to load it")
        module.was_aot_compile_fn_loaded_from_disk = True  # or vLLM would save it too
        own_file = _own_file(module)
        try:
            compiled = self._compile_and_save(module, graph, inputs)
        except _UnsavedError as why:
            say(f"the graph of {graph.identity} is traced at every start: {why}")
        else:
            graph.finish()
            return compiled
        return _replaying(self._fall_back(module, inputs, own_file, graph.began))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module, _ = self._step_aside()
        graph = Graph(module, args, kwargs, traced=True)
        return _trace(graph, _own_file(module), lambda: self._stock(*args, **kwargs))

    def _compile_and_save(self, module: Any, graph: Graph, inputs: Inputs) -> Any:
        if not (graph.shareable and graph.scope):
            if self._stock_would_trace:
                raise _UnsavedError(graph.refusal)
            with graph.active():
                return self._stock.aot_compile(inputs)
        if selection.was_traced(graph.identity, graph.forms):
            raise _UnsavedError("the entry has it in that form")
        globals_before = set(module.forward.__globals__)
        try:
            with graph.active(), facts.recording(graph.scope, module.forward.__code__) as recording:
                compiled = self._stock.aot_compile(inputs)
        except Exception as error:
            if not self._stock_would_trace:
                raise
            raise _UnsavedError(_first_line(error)) from None
        try:
            if recording.problem:
                raise ValueError(recording.problem)
            if self._stock_would_trace and functions.assigns_buffers(compiled):
                raise ValueError("its forward assigns a buffer")
            found = {**(recording.facts or {}), "files": facts.traced_files(compiled)}
            functions.save(compiled, module, graph.artifact.function, globals_before)
            write_json(graph.artifact.facts, found, indent=None)
            graph.seal()
        except Exception as error:
            raise _UnsavedError(_first_line(error)) from None
        selection.offer(graph.forms[0], selection.Choice(graph.artifact, graph.refusal))
        return compiled

    def _fall_back(self, module: Any, inputs: Inputs, own_file: set[Any], began: float) -> Any:
        """Makes the first call on the traced route."""
        args, kwargs = inputs
        with ExitStack() as stack:
            if hasattr(module, "_allow_aot_compile"):
                module._allow_aot_compile = False
            else:  # before 0.35, only these variables choose the route
                for name in ("VLLM_USE_AOT_COMPILE", "VLLM_USE_MEGA_AOT_ARTIFACT"):
                    stack.enter_context(patch.object(envs, name, False))
            if hasattr(module, "cleanup"):  # before 0.24 its bytecode hook stays, and runs twice
                module.cleanup()
            with set_current_vllm_config(module.vllm_config):
                self._initialise(module)
            graph = Graph(module, args, kwargs, traced=True)
            graph.began, graph.votes = began, False  # the other ranks may have saved theirs
            call = TorchCompileWithNoGuardsWrapper.__call__
            return _trace(graph, own_file, lambda: call(module, *args, **kwargs))

    def _step_aside(self) -> tuple[Any, Graph | None]:
        module: Any = self._module()
        module._compiled_callable = self._stock
        graph, self._graph = self._graph, None
        return module, graph


def _trace(graph: Graph, own_file: set[Any], call: Callable[[], Any]) -> Any:
    with suppress(AttributeError):  # the files of modules that were loaded before are not its own
        graph.compilation_config.traced_files = own_file
    compiled_before = inductor_compiles()
    with graph.active():
        output = call()
    if graph.refusal is None and inductor_compiles() > compiled_before:
        message = f"Inductor's cache lacked a part of {graph.identity}"
        graph.refusal = CacheError(Reason.NO_GRAPH, message)
    with graph.guarded():
        if graph.refusal and graph.shareable and graph.forms[0]["trace"]:
            graph.seal()
    graph.finish()
    return output


def _replaying(output: Any) -> Callable[..., Any]:
    """vLLM calls what it compiled at once, and that call has been made."""

    def first(module: Any, *_: Any, **__: Any) -> Any:
        module.aot_compiled_fn = TorchCompileWithNoGuardsWrapper.__call__
        return output

    return first


def _own_file(module: Any) -> set[Any]:
    listed = getattr(getattr(module, "compilation_config", None), "traced_files", ())
    return {file for file in listed if str(file) == module.original_code_object().co_filename}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
