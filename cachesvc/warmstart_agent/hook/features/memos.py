"""Results that libraries work out from their own files at every start, kept in the entry.

A memo is named by a digest of what it was made from, so an edited library finds none.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.kinds import MEMOS
from warmstart_core.util.digests import digest
from warmstart_core.util.files import replacing

_HEAD_BYTES = 1 << 20  # a library's build id and its table of symbols come first


def _remembered(made_from: object, make: Callable[[], Any]) -> Any:
    path = workspace.root / MEMOS.directory / digest(made_from)
    with suppress(OSError, pickle.UnpicklingError, EOFError):
        return pickle.loads(path.read_bytes())
    made = make()
    with suppress(OSError), replacing(path, durable=False) as file:
        file.write(pickle.dumps(made))
    return made


def _sources(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


@Feature(
    "remembering transformers' index",
    {"transformers.utils.import_utils": "define_import_structure"},
    shortcut=Shortcut.TRANSFORMERS_INDEX,
).patch
def _remember_index(module: Any) -> None:
    """To list its models' classes, it reads 2,000 source files twice."""
    models = Path(module.__file__).parents[1] / "models"

    @cache
    def state() -> str:
        files = [(one.path, one.stat()) for one in _sources(models)]
        # An installation's files are about as old as each other, whenever it was made.
        installed = min(status.st_mtime for _, status in files) + 3600
        edits = [(path, s.st_size, s.st_mtime > installed and s.st_mtime) for path, s in files]
        return digest([edits, hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()])

    @wrap(module, "define_import_structure")
    def define_import_structure(stock: Stock, place: Any, *args: Any, **kwargs: Any) -> Any:
        if Path(place) not in (models, models / "__init__.py"):
            return stock(place, *args, **kwargs)
        return _remembered([state(), args, kwargs], lambda: stock(place, *args, **kwargs))


@Feature(
    "remembering Triton's key",
    {"triton.runtime.cache": "triton_key"},
    shortcut=Shortcut.TRITON_KEY,
).patch
def _remember_key(module: Any) -> None:
    """It hashes some sources, and a library of 500 MB that a start otherwise barely reads."""
    stock, root = module.triton_key, Path(module.__file__).parents[1]

    @cache
    def triton_key() -> Any:
        hasher = hashlib.sha256(Path(module.__file__).read_bytes())
        for folder in ("compiler", "backends", "language"):
            for source in _sources(root / folder):
                hasher.update(Path(source).read_bytes())
        for library in root.glob("_C/libtriton*"):
            if library.is_file():
                with library.open("rb") as file:
                    hasher.update(b"%d %s" % (library.stat().st_size, file.read(_HEAD_BYTES)))
        return _remembered([module.__version__, hasher.hexdigest()], stock)

    module.triton_key = triton_key
