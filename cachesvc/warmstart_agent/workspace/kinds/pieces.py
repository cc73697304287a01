"""The pieces into which vLLM splits a graph."""

import ast
from pathlib import Path
from typing import Any


def relocate(staged: Path, root: Path) -> None:
    """Older releases load a piece by the absolute path in their index."""
    for index in staged.glob("*/pieces/*/*/vllm_compile_cache.py"):
        folder = root / index.parent.relative_to(staged)
        index.write_text(repr(_in_folder(ast.literal_eval(index.read_text()), folder)))


def _in_folder(value: Any, folder: Path) -> Any:
    match value:
        case dict():
            return {key: _in_folder(item, folder) for key, item in value.items()}
        case (str(name), str(path)) if Path(path).name == name:
            return name, str(folder / name)
    return value
