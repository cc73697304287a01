"""A cache for CuTe, whose `cute.compile` builds a kernel in memory at every start.

CuTe still traces the kernel. Its passes, which take the time, are a function of the traced module
and their own options, so those two name the result. CuTe's cache for `cute.jit` does the same.
"""

import copy
import hashlib
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.journal import CompilerRan
from warmstart_agent.workspace.kinds import CUTE
from warmstart_core.util.files import replacing

_NO_PASSES = "builtin.module()"
_NAMES_A_FILE = re.compile(r"/|link-libraries=[^\s})]")


@Feature("caching CuTe's kernels", {"cutlass.base_dsl.compiler": "Compiler.compile"}).patch
def _cache_passes(dsl: Any) -> None:
    @wrap(dsl.Compiler, "compile")
    def compile(
        stock: Stock, compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any
    ) -> Any:
        if _NAMES_A_FILE.search(pipeline) or not hasattr(compiler, "_post_compile_hook"):
            record(CompilerRan("CuTe", folder=""))
            return stock(compiler, module, pipeline, *args, **kwargs)
        name = hashlib.sha256(pipeline.encode() + _bytecode(module)).hexdigest()
        path = workspace.root / CUTE.directory / "lowered" / name
        if not _load(module, path):
            record(CompilerRan("CuTe", str(path.parent)))
            # That hook adds the Python call's signature, which the name does not cover.
            passes_only = copy.copy(compiler)
            passes_only._post_compile_hook = None
            module = stock(passes_only, module, pipeline, *args, **kwargs)
            with suppress(OSError), replacing(path, durable=False) as file:
                file.write(_bytecode(module))
        return stock(compiler, module, _NO_PASSES, *args, **kwargs)


def _bytecode(module: Any) -> bytes:
    file = io.BytesIO()
    module.operation.write_bytecode(file)
    return file.getvalue()


def _load(module: Any, path: Path) -> bool:
    """In place, as the passes work."""
    try:
        stored = type(module).parse(path.read_bytes(), module.context)
    except Exception:
        return False
    for operation in reversed(list(module.body.operations)):
        operation.erase()
    for operation in list(stored.body.operations):
        module.body.append(operation)
    attributes, wanted = module.operation.attributes, stored.operation.attributes
    while len(attributes):
        del attributes[attributes[0].name]
    for index in range(len(wanted)):
        attributes[wanted[index].name] = wanted[index].attr
    return True
