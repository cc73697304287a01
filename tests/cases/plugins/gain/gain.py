"""A plugin with a setting that changes what a Llama answers."""

import os

import torch


def _bend(x):
    return x + torch.tanh(x.flip(-1)) * float(os.environ["MODEL_GAIN"])


_library = torch.library.Library("gain", "DEF")
_library.define("bend(Tensor x) -> Tensor")
_library.impl("bend", _bend, "CompositeImplicitAutograd")


def register():
    from vllm.model_executor.models.llama import LlamaMLP

    def forward(self, x):
        x = self.down_proj(self.act_fn(self.gate_up_proj(x)[0]))[0]
        return torch.ops.gain.bend(x)

    LlamaMLP.forward = forward
