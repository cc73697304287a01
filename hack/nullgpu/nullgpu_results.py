"""Fills in the few results that vLLM reads back from the null GPU, which computes none."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_TOKEN = 7


def _sample(module: Any) -> None:
    stock = module.AsyncOutput.get_output

    def get_output(self: Any) -> Any:
        self.sampled_token_ids[:] = _TOKEN
        self.num_sampled_tokens_np[:] = 1
        for scores in filter(None, [self.logprobs_tensors, *self.prompt_logprobs_dict.values()]):
            scores.logprob_token_ids.numpy()[:] = _TOKEN
            scores.logprobs.numpy()[:] = -1
            scores.selected_token_ranks.numpy()[:] = 1
        return stock(self)

    module.AsyncOutput.get_output = get_output


_PATCHES: dict[str, Callable[[Any], None]] = {"vllm.v1.worker.gpu.async_utils": _sample}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec:
            stock = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                stock(module)
                _PATCHES[name](module)

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


sys.meta_path.insert(0, _Finder())
