"""Work that vLLM does later and remembers, done while the process would otherwise wait.

These only save time, so a vLLM without their hook points is served as it is.
"""

import functools
import sys
import threading
from contextlib import suppress
from typing import Any


def hash_triton_meanwhile() -> None:
    """Inductor's cache keys have a digest of all of Triton's files."""
    if key := getattr(sys.modules.get("triton.runtime.cache"), "triton_key", None):
        threading.Thread(target=_quietly, args=(key,), daemon=True).start()


def load_tokenizer_meanwhile(executor: Any) -> None:
    """The engine core waits for its workers' weights, and only then loads its tokenizer."""
    with suppress(AttributeError):
        process = executor.WorkerProc
        stock_make, stock_wait = process.make_worker_process, process.wait_for_ready
        configs: list[Any] = []

        @functools.wraps(stock_make)
        def make(*args: Any, **kwargs: Any) -> Any:
            configs.append(kwargs.get("vllm_config"))
            return stock_make(*args, **kwargs)

        @functools.wraps(stock_wait)
        def wait(*args: Any, **kwargs: Any) -> Any:
            if configs and (user := sys.modules.get("vllm.v1.structured_output")):
                config, configs[:] = configs[0], []
                _quietly(lambda: user.cached_tokenizer_from_config(config.model_config))
            return stock_wait(*args, **kwargs)

        process.make_worker_process, process.wait_for_ready = staticmethod(make), staticmethod(wait)


def _quietly(step: Any) -> None:
    with suppress(Exception):  # vLLM meets the same error in its own time
        step()
