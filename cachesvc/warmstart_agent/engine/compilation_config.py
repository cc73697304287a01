"""Checks a compilation config's keys against the installed vLLM's, without importing it."""

import ast
from difflib import get_close_matches
from typing import Any

from warmstart_agent.engine.internals import Source
from warmstart_core.util.errors import CommandError
from warmstart_core.util.log import say

_MODULE = "vllm.config.compilation"

_REPLACEMENTS = {
    "full_cuda_graph": '"cudagraph_mode": "FULL"',
    "use_cudagraph": '"cudagraph_mode": "PIECEWISE" or "NONE"',
    "level": '"mode"',
    "use_inductor": '"backend": "inductor" or "eager"',
    "max_capture_size": '"max_cudagraph_capture_size"',
    "compile_ranges_split_points": '"compile_ranges_endpoints"',
    "enable_fusion": '"fuse_norm_quant" and "fuse_act_quant"',
    "enable_attn_fusion": '"fuse_attn_quant"',
    "enable_noop": '"eliminate_noops"',
    "enable_sequence_parallelism": '"enable_sp"',
    "enable_async_tp": '"fuse_gemm_comms"',
    "enable_fi_allreduce_fusion": '"fuse_allreduce_rms"',
}


def check_keys(config: dict[str, Any], source: Source) -> None:
    try:
        module = ast.parse(text := source(_MODULE))
    except SyntaxError:  # a newer Python's syntax: leave the check to vLLM
        return
    # Only classes without bases: of others, the source here does not show every field.
    classes = {
        node.name: {
            field.target.id: ast.unparse(field.annotation)
            for field in node.body
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
        }
        for node in module.body
        if isinstance(node, ast.ClassDef) and not node.bases
    }
    try:
        _check(config, "CompilationConfig", classes, "")
    except CommandError as error:
        if "forbid" in text + source("vllm.config.utils"):
            raise
        say(f"this vLLM ignores what it does not know: {error}")


def _check(config: Any, class_name: str, classes: dict[str, dict[str, str]], path: str) -> None:
    fields = classes.get(class_name)
    if not fields or not isinstance(config, dict):
        return
    for key, value in config.items():
        if key in fields:
            _check(value, fields[key], classes, f"{path}{key}.")
        elif key in _REPLACEMENTS:
            raise CommandError(
                f'the compilation config\'s key "{path}{key}" is retired: use {_REPLACEMENTS[key]}'
            )
        else:
            nearest = get_close_matches(key, fields, n=1, cutoff=0)[0]
            raise CommandError(
                f'the compilation config has no key "{path}{key}": '
                f'the nearest valid one is "{path}{nearest}"'
            )
