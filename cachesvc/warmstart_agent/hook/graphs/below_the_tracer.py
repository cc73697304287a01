"""Variables that a plugin reads where Dynamo sets no guard: in an operator, a pass or an import.

A graph records their values, as it does its facts. torch's own caches do not know of them either,
so Inductor's folder carries the values too, and a start with others keeps apart from its code.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from warmstart_agent.hook import session, variables
from warmstart_agent.hook.graphs.cache_tag import retag
from warmstart_agent.key import harmless
from warmstart_agent.workspace.kinds import INDUCTOR
from warmstart_core.formats.shown import shown_variable
from warmstart_core.util.digests import Difference, differences, digest
from warmstart_core.util.files import write_json

Values = dict[str, str | None]

_FOLDER = session.workspace.root / INDUCTOR.directory / "warmstart-variables"
_tag = ""  # ours, under which torch now files what it compiles
# What a compile has set, which loading would not: the new value, and the one before.
_set_by_compiles: dict[str, tuple[str, str | None]] = {}


def _value(name: str) -> str | None:
    now = os.environ.get(name)
    new, before = _set_by_compiles.get(name, (None, None))
    return before if now == new else now


def _values(names: Iterable[str]) -> Values:
    ignored = session.launch().get("ignored", ())
    counted = (n for n in sorted(names) if harmless.counts_for_plugins(n) and n not in ignored)
    return {name: shown_variable(name, _value(name)) for name in counted}


def first_change(stored: Values) -> Difference | None:
    now = _values(stored)
    return next(iter(differences({name: stored[name] for name in now}, now)), None)


def _stored() -> list[tuple[str, Values]]:
    """Each tag, with the values for which code was compiled under it."""
    return [tuple(json.loads(file.read_bytes())) for file in _FOLDER.glob("*.json")]


def keep_apart() -> None:
    """Call it before torch looks in its caches."""
    global _tag
    stored = _stored()
    unfit = {tag for tag, values in stored if first_change(values)}
    if fitting := {"", *(tag for tag, _ in stored)} - unfit:
        tag = min(fitting)
    else:
        tag = f" variables {digest(_values({name for _, one in stored for name in one}))[:16]}"
    if tag != _tag:
        retag(_tag, tag)
        _tag = tag


def recorded() -> Values:
    """After a compile. torch may have taken parts from its caches, and read nothing for those."""
    values = _values({*variables.by_plugins, *(name for _, one in _stored() for name in one)})
    if values and not (file := _FOLDER / f"{digest([_tag, values])[:32]}.json").exists():
        write_json(file, [_tag, values], durable=False)
    return values


@contextmanager
def watching_a_compile() -> Iterator[None]:
    before = dict(os.environ)
    with variables.watching(True), patch.object(variables, "is_compiling", True):
        yield
    for name, value in os.environ.items() - before.items():
        _set_by_compiles[name] = (value, before.get(name))


@contextmanager
def compiling() -> Iterator[None]:
    """Facts must not see the watch, but for the operators that Dynamo runs. See the next."""
    stock: Callable[..., Any] = torch._dynamo.utils.run_node

    def run_node(*args: Any, **kwargs: Any) -> Any:
        with variables.watching(True):
            return stock(*args, **kwargs)

    with (
        watching_a_compile(),
        variables.watching(False),
        patch.object(torch._dynamo.utils, "run_node", run_node),
    ):
        yield


def end_of_tracing() -> None:
    variables.watch()
