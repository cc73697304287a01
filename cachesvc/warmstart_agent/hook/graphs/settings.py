"""What signatures have of vLLM's settings. It works on any vLLM, so it imports none of it."""

import copy
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from warmstart_agent.engine.internals import BY_CONTENT, BY_CONTENT_DEFAULTS
from warmstart_agent.hook import session
from warmstart_agent.hook.features import content, weights
from warmstart_agent.hook.graphs import module_paths
from warmstart_agent.key import harmless
from warmstart_agent.legacy import keys as legacy
from warmstart_agent.workspace.artifacts import Identity
from warmstart_core.formats.harmless import names
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

FROZEN = "Inductor's freezing folds weights into what it compiles"

_HARMLESS_FIELDS = names(harmless.CONFIG_FIELDS) | legacy.BLANKED_FIELDS
_NAME_MODELS = ("model_config", "speculative_config", "draft_model_config")


def note_tag(module: Any) -> None:
    """As it is built. Since 0.32, vLLM does this itself."""
    if not hasattr(module, "_compile_tag"):
        backends = sys.modules.get("vllm.compilation.backends")
        module._compile_tag = getattr(backends, "model_tag", "")


def identity_of(module: Any) -> Identity:
    rank = module.vllm_config.parallel_config.rank
    return Identity(module._compile_tag, module_paths.path_of(module), rank)


def freezes_weights(module: Any) -> bool:
    from torch._inductor import config

    options = getattr(module.vllm_config.compilation_config, "inductor_compile_config", {})
    return bool(config.freezing or options.get("freezing"))


def environment() -> dict[str, Any]:
    """The launch's part. A program sets variables itself, after its launch key was made."""
    found: dict[str, Any] = session.launch()["launch"]
    if session.IS_PROGRAM:
        own = harmless.significant_variables(os.environ, session.launch().get("ignored", ()))
        found = found | {"variables": redacted(harmless.of_a_graph(own))}
    return without_variables(found, BY_CONTENT | BY_CONTENT_DEFAULTS if content.is_on() else {})


def without_variables(launch: dict[str, Any], left_out: dict[str, Any]) -> dict[str, Any]:
    given = launch["variables"]
    return launch | {"variables": {name: given[name] for name in given if name not in left_out}}


def engine_signature(config: Any) -> str:
    """It only finds an entry, whose graphs and kernels are then checked as always."""
    return digest([environment(), config_digest(config, any_checkpoint=not runs_hub_code(config))])


def runs_hub_code(config: Any) -> bool:
    return bool(getattr(config.model_config, "trust_remote_code", False))


def config_digest(config: Any, *, any_checkpoint: bool) -> str:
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
