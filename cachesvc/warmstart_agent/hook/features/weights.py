"""Pointing vLLM at the agent's folder for each hub model, and holding it back as files arrive."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import record, wait_while
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.weights.folders import ROOT_VARIABLE, STREAM_VARIABLE, ModelFolder
from warmstart_agent.workspace.journal import WeightsAwaited

ROOT = Path(os.environ[ROOT_VARIABLE]) if ROOT_VARIABLE in os.environ else None

_shards_are_held = False


def _ours(model: object) -> ModelFolder | None:
    folder = ModelFolder.of(ROOT, str(model)) if ROOT else None
    return folder if folder and os.path.isdir(folder.path) else None


def _located(model: Any) -> Any:
    """Its folder, or else the name as it is."""
    if not (folder := _ours(model)):
        return model
    folder.unasked.unlink(missing_ok=True)
    _wait(folder.preparing.exists)
    return str(folder.snapshot or model)


def model_in(path: str) -> str | None:
    """The hub model that this folder stands for, if it is the agent's."""
    return next((one.model for one in _folders() if path == str(one.snapshot)), None)


@Feature(
    "loading weights from the cache",
    {"vllm.transformers_utils.utils": "maybe_model_redirect"},
    {"vllm.config.model": r"maybe_model_redirect\(self.model"},
).patch
def _redirect(utils: Any) -> None:
    """vLLM calls this after it has taken the served name from the model's."""
    if ROOT:
        wrap(utils, "maybe_model_redirect")(lambda stock, model: _located(stock(model)))


@Feature(
    "starting from the cache's weights under HF_HUB_OFFLINE",
    {"vllm.transformers_utils.repo_utils": "get_model_path"},
).patch
def _keep_names_offline(repo_utils: Any) -> None:
    """vLLM would look in the hub's cache, and fail."""

    def keep_name(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> Any:
        return model if _located(model) != model else stock(model, *args, **kwargs)

    if ROOT:
        wrap(repo_utils, "get_model_path")(keep_name)


@Feature(
    "starting from the cache's weights without asking the hub",
    {"vllm.transformers_utils.config": "maybe_override_with_speculators"},
).patch
def _redirect_first_look(config: Any) -> None:
    """vLLM reads config.json once before it redirects, to see if the model is a speculator."""

    def look_in_folder(stock: Stock, model: Any, *args: Any, **kwargs: Any) -> Any:
        folder = _located(model)
        target, *others = stock(folder, *args, **kwargs)
        return model if target == folder else target, *others

    if ROOT:
        wrap(config, "maybe_override_with_speculators")(look_in_folder)


@Feature(
    "loading a model's classes from the cache",
    {"transformers.dynamic_module_utils": "get_cached_module_file"},
).patch
def _redirect_code(dynamic_modules: Any) -> None:
    """config.json may name another repository for them."""
    if ROOT:
        wrap(dynamic_modules, "get_cached_module_file")(_in_folder)


@Feature("loading adapters from the cache", {"vllm.lora.utils": "get_adapter_absolute_path"}).patch
def _redirect_adapters(utils: Any) -> None:
    if ROOT:
        wrap(utils, "get_adapter_absolute_path")(_in_folder)


def _in_folder(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    return stock(*map(_located, args[:1]), *args[1:], **kwargs)


@Feature(
    "giving LoRA resolvers the model's name",
    {"vllm.lora.resolver": "LoRAResolverRegistry.register_resolver"},
).patch
def _name_for_resolvers(resolvers: Any) -> None:
    """Each compares the model with the base that an adapter names."""

    def by_name(stock: Stock, base_model_name: str, *args: Any, **kwargs: Any) -> Any:
        return stock(model_in(base_model_name) or base_model_name, *args, **kwargs)

    def register(stock: Stock, resolver_name: str, resolver: Any) -> Any:
        wrap(resolver, "resolve_lora")(by_name)
        return stock(resolver_name, resolver)

    if ROOT:
        wrap(resolvers.LoRAResolverRegistry, "register_resolver")(register)


@Feature(
    "loading each shard as it arrives",
    {"vllm.model_executor.model_loader.weight_utils": "safe_open"},
).patch
def _hold_shards(weight_utils: Any) -> None:
    global _shards_are_held

    def hold(stock: Stock, filename: Any, *args: Any, **kwargs: Any) -> Any:
        for folder in _folders():
            if (shard := Path(filename)).is_relative_to(folder.path):
                _wait_for(folder, shard.is_symlink)
        return stock(filename, *args, **kwargs)

    if ROOT:
        wrap(weight_utils, "safe_open")(hold)
        _shards_are_held = True


def before_loading() -> None:
    if not (_shards_are_held and STREAM_VARIABLE in os.environ):
        wait_for_all()


def wait_for_all() -> None:
    for folder in _folders():
        if folder.snapshot and not folder.unasked.exists():
            _wait_for(folder, lambda: False)


def _folders() -> list[ModelFolder]:
    return list(map(ModelFolder, ROOT.iterdir())) if ROOT else []


def _wait_for(folder: ModelFolder, is_there: Callable[[], bool]) -> None:
    _wait(lambda: not is_there() and folder.fetching.exists())
    if not is_there() and folder.snapshot and (failure := folder.failure):
        raise RuntimeError(failure)


def _wait(is_pending: Callable[[], bool]) -> None:
    if is_pending():
        began = time.monotonic()
        wait_while(is_pending)
        record(WeightsAwaited(time.monotonic() - began))
