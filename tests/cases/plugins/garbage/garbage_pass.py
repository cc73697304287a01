"""An Inductor pass with a bug: the model compiles and starts cleanly, and its output is wrong."""

import torch


def forget_the_reciprocal(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.rsqrt.default):
        node.target = torch.ops.aten.sqrt.default
