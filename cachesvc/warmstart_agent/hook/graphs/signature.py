"""The graph signature, less its facts: all that is known of a graph before it is traced."""

import copy
import dataclasses
import hashlib
import inspect
import json
import os
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from vllm import envs
from vllm.compilation.compiler_interface import get_inductor_factors
from vllm.sequence import IntermediateTensors

from warmstart_agent.hook import session
from warmstart_agent.hook.features import restore_wait, weights
from warmstart_agent.hook.graphs import all_reduce, guards, module_paths
from warmstart_agent.hook.graphs.values import Describer, qualified_name
from warmstart_agent.key import harmless
from warmstart_agent.legacy import keys as legacy
from warmstart_agent.workspace.artifacts import Identity
from warmstart_agent.workspace.kinds import CACHING_DEFAULTS
from warmstart_core.formats.harmless import names
from warmstart_core.formats.shown import shown_inputs, shown_variables
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

Signature = dict[str, Any]

_HARMLESS_FIELDS = names(harmless.CONFIG_FIELDS) | legacy.BLANKED_FIELDS
_SET_FOR_EACH_START = ("VLLM_DIST_IDENT",)
_NAME_MODELS = ("model_config", "speculative_config", "draft_model_config")
_HOOKS = ("forward_pre_hooks", "forward_hooks")


def identity_of(module: Any) -> Identity:
    rank = module.vllm_config.parallel_config.rank
    return Identity(getattr(module, "_compile_tag", ""), module_paths.path_of(module), rank)


def signatures_of(
    module: Any, identity: Identity, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Signature]:
    """Today's form, then the stricter one that legacy/keys.py describes.

    Each is ordered from the most telling part to the least: a miss names the first that differs.
    """
    restore_wait.for_kernels()  # a model may call a graph as it is built
    describe, config, launch = Describer(), module.vllm_config, session.launch()
    commit, factors = _commit(config.model_config), envs.compile_factors()
    own_variables = harmless.significant_variables(os.environ, launch.get("ignored", ()))
    runs_hub_code = getattr(config.model_config, "trust_remote_code", False)
    current = {
        **dataclasses.asdict(identity),
        "data_parallel_rank": config.parallel_config.data_parallel_index,
        "device": _device(),
        "revision": commit if runs_hub_code else None,
        "inputs": _inputs(module, args, kwargs),
        "modules": _module_tree(module, describe),
        "launch": launch["launch"],
        "vllm_variables": redacted(
            {n: factors[n] for n in factors if not harmless.VARIABLE.match(n)}
        ),
        "program_variables": _program_variables(own_variables) if session.IS_PROGRAM else None,
        "left_out_by_vllm": _left_out_by_vllm(config),
        "torch": guards.global_state(describe),
        "vllm_config": _config_digest(config, any_checkpoint=not runs_hub_code),
        "inductor_config": digest(str(get_inductor_factors())),
        "trace": None,
    } | all_reduce.failure(config)
    vllm_variables, variables = legacy.signature_parts(factors)
    former = current | {
        "revision": commit,
        "launch": launch.get("former_launch", launch["launch"]),
        "vllm_variables": vllm_variables,
        "program_variables": _program_variables(variables) if launch.get("was_program") else None,
        "vllm_config": _config_digest(config, any_checkpoint=False),
    }
    forms: list[Signature] = json.loads(json.dumps([current, former]))  # as they will be read back
    return forms


def shown(signature: Signature, only: Container[str] | None = None) -> Signature:
    """As it may leave the pod. vLLM's defaults are public, so `only` may name what is set."""
    found = signature | {"launch": shown_inputs(signature["launch"])}
    for part in ("vllm_variables", "program_variables"):
        if values := signature.get(part):
            given = {name: values[name] for name in values if only is None or name in only}
            found[part] = values | shown_variables(given)
    return found


def _program_variables(found: dict[str, str]) -> dict[str, str]:
    """A program sets variables itself, after the launch key was made."""
    known = {*envs.environment_variables, *_SET_FOR_EACH_START}
    known |= CACHING_DEFAULTS.keys() - session.launch()["launch"]["variables"].keys()
    return dict(redacted({name: value for name, value in found.items() if name not in known}))


def _left_out_by_vllm(config: Any) -> dict[str, Any]:
    """In the launch key but not in vLLM's hash, and a graph may be found without the key."""
    speculative = getattr(config, "speculative_config", None)
    multimodal = getattr(config.model_config, "multimodal_config", None)
    return {
        "speculative_tokens": getattr(speculative, "num_speculative_tokens", None),
        "multimodal_limits": str(getattr(multimodal, "limit_per_prompt", None)),
    }


def freezes_weights(module: Any) -> bool:
    options = module.vllm_config.compilation_config.inductor_compile_config
    return bool(torch._inductor.config.freezing or options.get("freezing"))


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
    for name, value in bound.arguments.items():
        dims = module._dynamic_arg_dims.get(name, ())
        inputs[name] = _input(value, [dims] if isinstance(dims, int) else list(dims))
    return inputs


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


def _config_digest(config: Any, *, any_checkpoint: bool) -> str:
    """vLLM's own hash of its configuration, taken with the harmless fields blanked."""
    blanked = copy.copy(config := _as_from_the_hub(config))
    for name, part in _parts(config):
        if fields := _HARMLESS_FIELDS & vars(part).keys():
            vars(blanked)[name] = part = copy.copy(part)
            vars(part).update(dict.fromkeys(fields))
    if any_checkpoint and config.model_config:
        vars(blanked)["model_config"] = _architecture_only(blanked.model_config)
    factors = getattr(blanked, "compile_factors", None) or blanked.compute_hash
    return digest(json.dumps(factors(), sort_keys=True, default=str))[:16]


def _as_from_the_hub(config: Any) -> Any:
    """A copy with a model's name for the agent's folder of it, whose path depends on the disk."""
    if not weights.ROOT:
        return config
    copied = copy.copy(config)
    for name, value in vars(config).items():
        if isinstance(value, str) and (model := weights.model_in(value)):
            vars(copied)[name] = model
            if name == "model" and "revision" in vars(config):
                vars(copied)["revision"] = config.revision or "main"
        elif value and (name in _NAME_MODELS or _is_hub_config(value)):
            vars(copied)[name] = _as_from_the_hub(value)
    return copied


def _parts(config: Any) -> Iterator[tuple[str, Any]]:
    # A draft model's `model` names which one it is, so the speculative config stays whole.
    for name in ("model_config", "parallel_config", "scheduler_config", "load_config"):
        if (part := getattr(config, name, None)) is not None:
            yield name, part


def _is_hub_config(value: object) -> bool:
    return "transformers.configuration_utils" in (kind.__module__ for kind in type(value).__mro__)


def _architecture_only(config: Any) -> Any:
    """A copy of a model's config, and of those within it, without what names one checkpoint."""
    blanked = copy.copy(config)
    for name, value in vars(config).items():
        if harmless.CHECKPOINT_FIELD.match(name):
            vars(blanked)[name] = None
            if _is_hub_config(config):  # another checkpoint may lack the key
                del vars(blanked)[name]
        elif _is_hub_config(value):
            vars(blanked)[name] = _architecture_only(value)
    return blanked
