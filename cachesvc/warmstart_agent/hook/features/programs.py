"""A program has no API that the agent knows, so its engines say when they are asked and answer."""

import asyncio
from contextlib import suppress
from typing import Any

from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import IS_PROGRAM, record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import Answered, Asked, EngineBuilt

_asking: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly
_REQUESTS = Feature(
    "telling a program's own failure from its engine's",
    {"vllm.v1.engine.output_processor": "OutputProcessor.add_request"},
)


@Feature(
    "caching for Python programs",
    {"vllm.v1.engine.output_processor": "OutputProcessor.process_outputs"},
).patch
def _follow_engines(outputs: Any) -> None:
    if IS_PROGRAM:
        wrap(outputs.OutputProcessor, "__init__")(_follow)


def _follow(stock: Stock, processor: Any, *args: Any, **kwargs: Any) -> None:
    """Each wrapper removes itself, so that later requests cost nothing."""
    stock(processor, *args, **kwargs)
    record(EngineBuilt())

    def note_request(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        vars(processor).pop("add_request", None)
        record(Asked())
        return stock(*args, **kwargs)

    with _REQUESTS.guarded():
        wrap(processor, "add_request")(note_request)

    @wrap(processor, "process_outputs")
    def process_outputs(stock: Stock, engine_core_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if engine_core_outputs:
            vars(processor).pop("process_outputs", None)
            workspace.note_unready()  # a program's start includes its first request
            record(Answered())
        return stock(engine_core_outputs, *args, **kwargs)


@Feature(
    "sending an embedded engine its first request",
    {"vllm.v1.engine.async_llm": "AsyncLLM.generate", "vllm": "SamplingParams"},
    {"vllm.config.model": "enable_sleep_mode"},
).patch
def _ask_engines(async_llm: Any) -> None:
    if IS_PROGRAM:
        wrap(async_llm.AsyncLLM, "__init__")(_ask_when_built)


def _ask_when_built(stock: Stock, engine: Any, *args: Any, **kwargs: Any) -> None:
    stock(engine, *args, **kwargs)
    with suppress(AttributeError, RuntimeError):  # with no loop yet, a user's request will do
        if _may_be_asked(engine.vllm_config):
            task = asyncio.get_running_loop().create_task(_ask(engine))
            _asking.add(task)
            task.add_done_callback(_asking.discard)


def _may_be_asked(config: Any) -> bool:
    """A trainer puts its engine to sleep at once, or changes the weights under it."""
    transfers = getattr(config, "weight_transfer_config", None)
    is_trained = config.model_config.enable_sleep_mode or transfers
    return config.model_config.runner_type == "generate" and not is_trained


async def _ask(engine: Any) -> None:
    with suppress(Exception):  # if the engine has died of it, the program will hear of that
        from vllm import SamplingParams

        sampling = SamplingParams(max_tokens=2, temperature=0)
        async for _ in engine.generate({"prompt_token_ids": [1, 2, 3]}, sampling, "warmstart"):
            pass
