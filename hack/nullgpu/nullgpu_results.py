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
        self.num_drafted_tokens_per_req_np = None  # the scheduler then counts for itself
        if scores := self.logprobs_tensors:
            scores.logprob_token_ids.numpy()[:] = _TOKEN
            scores.logprobs.numpy()[:] = -1
            scores.selected_token_ranks.numpy()[:] = 1
        return stock(self)

    module.AsyncOutput.get_output = get_output


def _sample_in_first_runner(module: Any) -> None:
    """The model runner of older releases. Copying is all that the null GPU does."""
    stock, torch = module.Sampler.forward, module.torch

    def filled(like: Any, value: int) -> Any:
        return torch.full(like.shape, value, dtype=like.dtype).to(like.device)

    def forward(*args: Any, **kwargs: Any) -> Any:
        output = stock(*args, **kwargs)
        output.sampled_token_ids = filled(output.sampled_token_ids, _TOKEN)
        if scores := output.logprobs_tensors:
            made = map(filled, scores, (_TOKEN, -1, 1))
            output.logprobs_tensors = type(scores)(*made, *scores[3:])
        return output

    module.Sampler.forward = forward


def _copy_tokens_without_a_kernel(module: Any) -> None:
    """0.11 widens them as it copies."""
    module.GPUModelRunner._to_list = lambda _, tokens: tokens.cpu().tolist()


def _decline_prompt_scores(module: Any) -> None:
    stock = module.AsyncLLM.add_request

    async def add_request(
        self: Any, name: str, prompt: Any, params: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if getattr(params, "prompt_logprobs", None) is not None:
            refusal = getattr(module, "VLLMValidationError", ValueError)
            raise refusal("the null GPU cannot score a prompt")
        return await stock(self, name, prompt, params, *args, **kwargs)

    module.AsyncLLM.add_request = add_request


def _score_prompts(module: Any) -> None:
    """For the front end in Rust, which cannot be made to decline."""
    stock = module.Scheduler.update_from_output

    def update(self: Any, scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
        for name, scores in output.prompt_logprobs_dict.items():
            scores.logprob_token_ids.numpy()[:, 0] = self.requests[name].prompt_token_ids[1:]
            scores.selected_token_ranks.numpy()[:] = 1
        return stock(self, scheduled, output, *args, **kwargs)

    module.Scheduler.update_from_output = update


def _skip_cute_kernels(module: Any) -> None:
    """They are launched through a CUDA runtime that is linked in, and wants a real driver."""
    for kind in (module.TVMFFIJitCompiledFunction, module.TVMFFIJitCompiledFunctionWithKwargs):
        kind.__call__ = lambda *_, **__: None


def _skip_stored_cute_kernels(module: Any) -> None:
    stock = module.ExternalBinaryModule.__getattr__

    def find(self: Any, name: str) -> Any:
        stock(self, name)  # the file must still load, and have that kernel
        return lambda *_, **__: None

    module.ExternalBinaryModule.__getattr__ = find


_PATCHES: dict[str, Callable[[Any], None]] = {
    "cutlass.cutlass_dsl.tvm_ffi_provider": _skip_cute_kernels,
    "cutlass.base_dsl.export.external_binary_module": _skip_stored_cute_kernels,
    "vllm.v1.worker.gpu.async_utils": _sample,
    "vllm.v1.sample.sampler": _sample_in_first_runner,
    "vllm.v1.worker.gpu_model_runner": _copy_tokens_without_a_kernel,
    "vllm.v1.core.sched.scheduler": _score_prompts,
    "vllm.v1.engine.async_llm": _decline_prompt_scores,
}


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
