"""The places where the hook enters vLLM and Inductor. compat.py says what each relies on."""

import functools
import inspect
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from warmstart_agent.hook import (
    FINDER,
    cute,
    first_request,
    restore_wait,
    session,
    timing,
    variables,
    weights,
)
from warmstart_agent.hook.compat import Feature
from warmstart_agent.hook.hold_requests import HeldApplication
from warmstart_agent.hook.session import record, workspace
from warmstart_agent.workspace.journal import (
    Answered,
    EngineBuilt,
    EntryRestored,
    Listening,
    MediaAccepted,
    RestoreAwaited,
    RestoreNeeded,
    Unsupported,
    WeightsBegun,
    WeightsLoaded,
)
from warmstart_agent.workspace.kinds import INDUCTOR
from warmstart_core.util.errors import Reason


def apply(feature: Feature, module: Any) -> None:
    try:
        if feature.patch and session.supports(feature):
            globals()[feature.patch[1]](module)
    except Exception as error:
        session.unsupported(error)


def wait_for_restore(plugins: Any) -> None:
    """Every vLLM process loads its plugins after its imports, and before it reads a cache."""
    stock = plugins.load_general_plugins
    passed = False

    @functools.wraps(stock)
    def load_general_plugins(*args: Any, **kwargs: Any) -> Any:
        nonlocal passed
        if not passed:
            passed = True
            FINDER.end_of_imports()
            began = time.monotonic()
            record(RestoreNeeded())
            restore_wait.for_first_files()
            try:
                session.launch()
            except (OSError, LookupError, ValueError) as error:
                session.unsupported(error)
            record(RestoreAwaited(time.monotonic() - began))
        return stock(*args, **kwargs)

    plugins.load_general_plugins = load_general_plugins


def time_weights(worker: Any) -> None:
    stock = worker.Worker.load_model

    @functools.wraps(stock)
    def load_model(self: Any, *args: Any, **kwargs: Any) -> Any:
        record(WeightsBegun())
        restore_wait.before_loading()
        weights.before_loading()
        result = timing.timed(WeightsLoaded, stock)(self, *args, **kwargs)
        weights.wait_for_all()
        restore_wait.for_kernels()
        session.ask_for_graph("weights")  # an entry that came late may be on its way
        with session.optional("timing the phases"):
            timing.time_what_follows(self)
        return result

    worker.Worker.load_model = load_model


def wait_for_kernels(loader_utils: Any) -> None:
    restore_wait.after_reading(loader_utils)


def redirect_models(utils: Any) -> None:
    if weights.ROOT:
        weights.redirect(utils)


def redirect_first_look(config: Any) -> None:
    if weights.ROOT:
        weights.redirect_first_look(config)


def keep_names_offline(repo_utils: Any) -> None:
    if weights.ROOT:
        weights.keep_name_offline(repo_utils)


def hold_shards(weight_utils: Any) -> None:
    if weights.ROOT:
        weights.hold_shards(weight_utils)


def cache_cute(compiler: Any) -> None:
    cute.cache_passes(compiler)


def announce_server(uvicorn: Any) -> None:
    stock = uvicorn.Server.startup

    @functools.wraps(stock)
    async def startup(server: Any, *args: Any, **kwargs: Any) -> None:
        workspace.note_unready()
        variables.watch(session.IS_PROGRAM)
        held = None
        with session.optional("holding requests during the check"):
            held = HeldApplication(server.config) if workspace.gate.hold else None
        await stock(server, *args, **kwargs)
        if held:
            held.note_listening()
        record(Listening())

    uvicorn.Server.startup = startup


def announce_media(context: Any) -> None:
    """No route says whether a model takes images or audio, and asking blindly fills the log."""
    limits = context.BaseProcessingInfo.allowed_mm_limits
    stock = limits.func

    def allowed(info: Any) -> Any:
        found = stock(info)
        with session.optional("trying a model with images and audio"):
            record(MediaAccepted([name for name in found if found[name]]))
        return found

    limits.func = allowed


def announce_answer(outputs: Any) -> None:
    """A program has no server to ask, so each engine says when it first has output."""
    if not session.IS_PROGRAM:
        return
    stock = outputs.OutputProcessor.__init__

    @functools.wraps(stock)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        record(EngineBuilt())
        process = self.process_outputs

        def first(engine_core_outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if engine_core_outputs:
                vars(self).pop("process_outputs", None)
                workspace.note_unready()  # a program's start includes its first request
                record(Answered())
            return process(engine_core_outputs, *args, **kwargs)

        self.process_outputs = first

    outputs.OutputProcessor.__init__ = init


def ask_engines(async_llm: Any) -> None:
    if session.IS_PROGRAM:
        first_request.ask_new_engines(async_llm.AsyncLLM)


def sign_in(parallel_state: Any) -> None:
    """The ranks meet in there, so afterwards each knows which of the others have the hook."""
    stock = parallel_state.initialize_model_parallel

    @functools.wraps(stock)
    def initialize_model_parallel(*args: Any, **kwargs: Any) -> Any:
        with session.optional("noticing ranks that have no agent"):
            from warmstart_agent.hook.graphs import ranks

            if not workspace.journal.events(Unsupported):
                ranks.sign_in()
        return stock(*args, **kwargs)

    parallel_state.initialize_model_parallel = initialize_model_parallel


def defer_precompiled_header(codecache: Any) -> None:
    """Inductor builds a 150 MB header before it looks whether the kernel is there already."""
    stock = codecache._precompile_header

    @functools.cache
    def had_kernels_at_first() -> bool:
        return any((workspace.root / INDUCTOR.directory).glob("*/*.main.so"))

    def kernels_were_restored() -> bool:
        return had_kernels_at_first() or bool(workspace.journal.events(EntryRestored))

    @functools.wraps(stock)
    def precompile_header(*args: Any, **kwargs: Any) -> Any:
        graph = session.current_graph.get()
        is_compiling = graph and graph.refusal and graph.refusal.reason is not Reason.DISABLED
        if kernels_were_restored() and not is_compiling:
            return None
        return stock(*args, **kwargs)

    codecache._precompile_header = precompile_header


def probe_cpu_once(isa: Any) -> None:
    """vLLM loads pieces on several threads, and Inductor's probe edits shared flags as it runs.

    With a flag doubled or lost, the probe and every C++ kernel get other names and are built again.
    """
    stock = isa.valid_vec_isa_list
    lock = threading.RLock()

    @functools.wraps(stock)
    def valid_vec_isa_list() -> Any:
        with lock:
            return stock()

    isa.valid_vec_isa_list = valid_vec_isa_list


def _own_dynamo_cache() -> AbstractContextManager[object]:
    """Without vLLM's bytecode hook, Dynamo runs one instance's code for all of its class."""
    from unittest.mock import patch

    import torch
    from vllm import envs

    options = inspect.signature(torch.compile).parameters
    if envs.VLLM_USE_BYTECODE_HOOK or "isolate_recompiles" not in options:
        return nullcontext()
    return patch.object(torch, "compile", functools.partial(torch.compile, isolate_recompiles=True))


def redirect_graphs(decorators: Any) -> None:
    """Give each compiled module an artifact of its own, in place of vLLM's shared ones."""
    from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
    from vllm.compilation.backends import VllmBackend

    from warmstart_agent.hook.graphs import graph as graphs
    from warmstart_agent.hook.graphs import module_paths
    from warmstart_agent.hook.graphs.first_call import FirstCall

    wrapper = decorators.TorchCompileWithNoGuardsWrapper
    stock_init, stock_load = wrapper.__init__, decorators._try_load_aot_compiled_fn
    stock_backend = VllmBackend.__call__

    @functools.wraps(stock_init)
    def init(module: Any, *args: Any, **kwargs: Any) -> None:
        def initialise(module: Any) -> None:
            with _own_dynamo_cache():
                stock_init(module, *args, **kwargs)

        try:
            module._compiled_callable = FirstCall(module, initialise)
        except Exception as error:  # if it is vLLM's own, it comes again
            stock_init(module, *args, **kwargs)
            session.unsupported(error)

    def load(module: Any, stock_path: str) -> Any:
        # Wrapping the caller instead would cost every request a call, and Dynamo would trace it.
        caller = sys._getframe(1).f_locals
        first_call = getattr(module, "_compiled_callable", None)
        loaded = None
        if isinstance(first_call, FirstCall) and first_call.is_for(module):
            loaded = first_call.load(stock_load, caller.get("args"), caller.get("kwargs"))
        # Nothing is ever saved at vLLM's own path; trying it keeps VLLM_FORCE_AOT_LOAD's error.
        return loaded or stock_load(module, stock_path)

    @functools.wraps(stock_backend)
    def compile_pieces(backend: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            graphs.place_pieces(backend.compilation_config, graph)
        except Exception as error:
            session.unsupported(error)
        return stock_backend(backend, graph, *args, **kwargs)

    # vLLM calls this on whatever it loaded. Plain Inductor's function, which the CPU back end
    # saves, lacks it, so stock vLLM drops that function and traces again.
    if not hasattr(BundledAOTAutogradSerializableCallable, "finalize_loading"):
        BundledAOTAutogradSerializableCallable.finalize_loading = lambda *_: None
    module_paths.track()
    timing.at_end_of_tracing(graphs.note_traced)
    wrapper.__init__ = init
    VllmBackend.__call__ = compile_pieces
    decorators._try_load_aot_compiled_fn = load
