"""That the table of private names is whole. tests/compile and tests/cuda walk it on real vLLM."""

import ast
import os
import re
import sys

from devkit.local import run
from support.paths import ROOT
from warmstart_agent.engine.entry_points import WORKSPACE_VARIABLE

HOOK = ROOT / "cachesvc/warmstart_agent/hook"
# Python's own, which tests/shipping tries on the oldest and the newest; and one that cute.py tests.
NOT_IN_THE_TABLE = {"_Environ", "_getframe", "_lru_cache_wrapper", "_post_compile_hook", "_target"}
# Older releases lack these, and the hook does without.
NOT_IN_THE_TABLE |= {
    "_compile_tag",
    "_dynamic_arg_dims",
    "normalize_count_iter",
    "extract_opaque_obj",
}
DYNAMO = ("dynamo", "dynamo_functions", "trace_rules")  # all of whose names are private


def names_used():
    for source in [*HOOK.glob("*.py"), *HOOK.glob("graphs/*.py"), *HOOK.glob("features/*.py")]:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("torch", "vllm")):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                if re.match(r"_[a-zA-Z]", node.attr) or ast.unparse(node.value) in DYNAMO:
                    yield node.attr
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                ("attr", "object", "wrap")
            ):
                given = (one.value for one in node.args if isinstance(one, ast.Constant))
                yield from (name for name in given if re.match(r"_[a-zA-Z]", str(name)))


def test_every_private_name_that_the_hook_uses_is_in_the_table(tmp_path):
    code = """from warmstart_agent.hook.features import FEATURES
print([(one.attributes, one.source) for one in FEATURES])"""
    table = run(sys.executable, "-c", code, env=os.environ | {WORKSPACE_VARIABLE: str(tmp_path)})
    listed = set(re.findall(r"\w+", table))
    used = set(names_used())
    assert {"_try_load_aot_compiled_fn", "_TP", "VllmBackend"} <= used
    assert used - listed == NOT_IN_THE_TABLE
