"""The graph signature, less its facts: all that is known of a graph before it is traced."""

import dataclasses
import hashlib
import inspect
import json
import os
import re
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch
from vllm import envs
from vllm.compilation.compiler_interface import get_inductor_factors
from vllm.sequence import IntermediateTensors

from warmstart_agent.hook import session
from warmstart_agent.hook.features import restore_wait
from warmstart_agent.hook.graphs import all_reduce, guards, settings
from warmstart_agent.hook.graphs.values import Describer, qualified_name
from warmstart_agent.key import harmless
from warmstart_agent.legacy import keys as legacy
from warmstart_agent.workspace.artifacts import Identity
from warmstart_agent.workspace.kinds import CACHING_DEFAULTS
from warmstart_core.formats.shown import shown_inputs, shown_variables
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

Signature = dict[str, Any]

_SET_FOR_EACH_START = ("VLLM_DIST_IDENT",)
_HOOKS = ("forward_pre_hooks", "forward_hooks")


def signatures_of(
    module: Any, identity: Identity, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Signature]:
    """Today's form, then the stricter ones of the two releases. See legacy/keys.py.

    Each is ordered from the most telling part to the least: a miss names the first that differs.
    """
    restore_wait.for_kernels()  # a model may call a graph as it is built
    describe, config, launch = Describer(), module.vllm_config, session.launch()
    commit, factors = _commit(config.model_config), envs.compile_factors()
    runs_hub_code = settings.runs_hub_code(config)
    current = {
        **dataclasses.asdict(identity),
        "data_parallel_rank": config.parallel_config.data_parallel_index,
        "device": _device(),
        "revision": commit if runs_hub_code else None,
        "inputs": _inputs(module, args, kwargs),
        "modules": _module_tree(module, describe),
        "launch": settings.without_variables(settings.environment(), factors),
        "vllm_variables": redacted(harmless.of_a_graph(factors)),
        "left_out_by_vllm": _left_out_by_vllm(config),
        "torch": guards.global_state(describe),
        "vllm_config": settings.config_digest(config, any_checkpoint=not runs_hub_code),
        "inductor_config": digest(str(get_inductor_factors())),
        "trace": None,
    } | all_reduce.failure(config)
    former = _former_forms(current, factors, commit, config) if "former_launches" in launch else []
    forms: list[Signature] = json.loads(json.dumps([current, *former]))  # as they will be read back
    return forms


def _former_forms(
    current: Signature, factors: dict[str, Any], commit: str | None, config: Any
) -> list[Signature]:
    launch, left_out = session.launch(), legacy.SECOND_HARMLESS_VARIABLE
    second_launch, first_launch = launch["former_launches"]

    def of_a_program(found: dict[str, str]) -> dict[str, str]:
        known = {*envs.environment_variables, *_SET_FOR_EACH_START}
        known |= CACHING_DEFAULTS.keys() - second_launch["variables"].keys()
        return dict(redacted({name: value for name, value in found.items() if name not in known}))

    own = harmless.significant_variables(os.environ, launch.get("ignored", ()), left_out)
    second = {
        "launch": second_launch,
        "vllm_variables": redacted({n: factors[n] for n in factors if not left_out.match(n)}),
        "program_variables": of_a_program(own) if session.IS_PROGRAM else None,
    }
    vllm_variables, variables = legacy.signature_parts(factors)
    first = {
        "revision": commit,
        "launch": first_launch,
        "vllm_variables": vllm_variables,
        "program_variables": of_a_program(variables) if launch.get("was_program") else None,
        "vllm_config": settings.config_digest(config, any_checkpoint=False),
    }
    return [current | second, current | first]


def shown(signature: Signature, only: Container[str] | None = None) -> Signature:
    """As it may leave the pod. vLLM's defaults are public, so `only` may name what is set."""
    found = signature | {"launch": shown_inputs(signature["launch"])}
    for part in ("vllm_variables", "program_variables"):
        if values := signature.get(part):
            given = {name: values[name] for name in values if only is None or name in only}
            found[part] = values | shown_variables(given)
    return found


def _left_out_by_vllm(config: Any) -> dict[str, Any]:
    """In the launch key but not in vLLM's hash, and a graph may be found without the key."""
    speculative = getattr(config, "speculative_config", None)
    multimodal = getattr(config.model_config, "multimodal_config", None)
    return {
        "speculative_tokens": getattr(speculative, "num_speculative_tokens", None),
        "multimodal_limits": str(getattr(multimodal, "limit_per_prompt", None)),
    }


def trace_digest(graph: Any, traced_files: Any) -> str:
    """Of a traced graph: its code, its inputs, and the source of what it calls by name."""
    parts = []
    for name, part in graph.named_modules():
        if not isinstance(part, torch.fx.GraphModule):
            parts.append(f"{name} {part!r}")
            continue
        parts.append(part.code)
        for node in part.graph.nodes:
            if node.op == "placeholder":
                parts.append(_traced_input(node.meta.get("example_value")))
            elif node.op == "get_attr":
                parts.append(_constant(torch.fx.graph_module._get_attr(part, node.target)))
            elif inspect.isfunction(node.target):
                parts.append(Describer().function(node.target))
    files = (Path(name) for name in traced_files)
    sources = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file()]
    return digest([parts, sorted(sources)])


def _traced_input(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{value.dtype} {value.shape} {value.stride()} {value.device} {value.requires_grad}"
    return str(value) if isinstance(value, torch.SymInt) else qualified_name(type(value))


def _constant(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "a subgraph" if isinstance(value, torch.fx.GraphModule) else Describer().value(value)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return f"{_traced_input(value)} {hashlib.sha256(raw).hexdigest()}"


def _commit(model_config: Any) -> str | None:
    """What a hub revision resolved to. Offline, `model` becomes the snapshot's path."""
    snapshot = re.search(r"/snapshots/([0-9a-f]{40})", getattr(model_config, "model", ""))
    resolved = getattr(getattr(model_config, "revision", None), "resolved", None)
    return snapshot[1] if snapshot else resolved


def _device() -> dict[str, Any]:
    if not torch.cuda.is_initialized():  # ROCm answers as CUDA too
        return {"index": None, "model": torch.backends.cpu.get_cpu_capability()}
    index = torch.cuda.current_device()
    gpu = torch.cuda.get_device_properties(index)
    return {
        "index": index,
        "model": gpu.name,
        "capability": f"{gpu.major}.{gpu.minor} {getattr(gpu, 'gcnArchName', '')}".strip(),
        "multiprocessors": gpu.multi_processor_count,
    }


def _inputs(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(module.forward).bind(*args, **kwargs)
    bound.apply_defaults()
    inputs = {}
    # In 0.20, only the decorator's own functions have them.
    marked = getattr(module, "_dynamic_arg_dims", None) or _dynamic_dims_of(type(module))
    for name, value in bound.arguments.items():
        dims = marked.get(name, ())
        inputs[name] = _input(value, [dims] if isinstance(dims, int) else list(dims))
    return inputs


def _dynamic_dims_of(kind: Any) -> dict[str, Any]:
    calls = (vars(base).get("__call__") for base in kind.__mro__)
    held = (inspect.getclosurevars(call).nonlocals for call in calls if inspect.isfunction(call))
    mark = next(names["_mark_dynamic_inputs"] for names in held if "_mark_dynamic_inputs" in names)
    return dict(inspect.getclosurevars(mark).nonlocals["dynamic_arg_dims"])


def _input(value: Any, dynamic: list[int]) -> Any:
    if isinstance(value, torch.Tensor):
        free = {dim % max(value.ndim, 1) for dim in dynamic}
        sizes = ("any" if dim in free else str(size) for dim, size in enumerate(value.shape))
        return f"{value.dtype}[{', '.join(sizes)}]"
    if isinstance(value, IntermediateTensors):
        value = value.tensors
    if isinstance(value, Mapping):
        return {str(key): _input(item, dynamic) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_input(item, dynamic) for item in value]
    return "None" if value is None else qualified_name(type(value))


def _module_tree(module: Any, describe: Describer) -> dict[str, str]:
    """What calling each layer runs. Dynamo leaves hooks, and parts of this, unguarded."""
    tree = {}
    for name, layer in module.named_modules(prefix="self"):
        methods = (layer.forward, type(layer).__call__)
        hooks = [hook for kind in _HOOKS for hook in getattr(layer, f"_{kind}").values()]
        code = digest([_callable(one, describe) for one in (*methods, *hooks)])[:16]
        tree[name] = f"{type(layer).__name__} with {len(hooks)} hooks, code {code}"
    shared = (getattr(torch.nn.modules.module, f"_global_{kind}") for kind in _HOOKS)
    tree["global hooks"] = str([_callable(h, describe) for kind in shared for h in kind.values()])
    return tree


def _callable(value: Any, describe: Describer) -> str:
    function = getattr(value, "__func__", None) or getattr(value, "func", value)
    return (
        describe.function(function) if inspect.isfunction(function) else describe.type(type(value))
    )
