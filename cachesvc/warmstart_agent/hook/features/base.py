"""A feature of the hook, with every name of vLLM and torch that it relies on.

They may change at any release, so each feature is checked before it is installed. Without a
required one the start is a bypass. Without an optional one, only that feature is lost, or its
fallback takes over.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from operator import attrgetter
from typing import Any

from warmstart_agent.engine.internals import missing_in_source
from warmstart_agent.engine.shortcuts import Shortcut
from warmstart_agent.hook.session import record
from warmstart_agent.workspace.journal import FeatureLost, Unsupported

FEATURES: list["Feature"] = []


@dataclass
class Feature:
    """Making one adds it to the table."""

    purpose: str
    # By module: its attributes, and patterns that its source must have. Those are for what only
    # an instance has, and for modules that not every machine can import.
    attributes: dict[str, str]
    source: dict[str, str] = field(default_factory=dict)
    is_required: bool = False
    is_gate: bool = False
    fallback: Callable[[str], None] | None = None  # it is told why
    is_checked_later: bool = False  # by its patch, since checking imports too much
    # It only spares work that not every release does, so its loss is not reported.
    shortcut: Shortcut | None = None
    install: Callable[[Any], None] | None = None

    def __post_init__(self) -> None:
        FEATURES.append(self)

    @property
    def module(self) -> str:
        return next(iter(self.attributes or self.source))

    def patch(self, install: Callable[[Any], None]) -> None:
        """The decorated function is given the first of its modules, once that is imported."""
        self.install = install

    def is_supported(self) -> bool:
        if missing := next(self._missing(), None):
            self._lose(f"needs {missing}")
        return not missing

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """What the table cannot check shows only when a patch is made, or called."""
        try:
            yield
        except Exception as error:
            self._lose(f"failed: {type(error).__name__}: {error}")

    def _lose(self, why: str) -> None:
        message = f"{self.purpose} {why}"
        unrecognised = Unsupported(f"this vLLM is not recognised: {message}")
        if self.fallback:
            self.fallback(message)
        elif not self.shortcut:
            record(unrecognised if self.is_required else FeatureLost(message, self.is_gate))

    def _missing(self) -> Iterator[str]:
        for module, names in self.attributes.items():
            yield from (f"{module}.{one}" for one in names.split() if not _has(module, one))
        yield from missing_in_source(self.source, module_source)


def _has(module: str, attribute: str) -> bool:
    try:
        attrgetter(attribute)(sys.modules.get(module) or import_module(module))
    except AttributeError:
        return False
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # what it needs is broken
            raise
        return False
    return True


def module_source(module: str) -> str:
    package, *inner = module.split(".")
    for folder in import_module(package).__path__:
        with (
            suppress(OSError),
            open(os.path.join(folder, *inner) + ".py", encoding="utf-8") as file,
        ):
            return file.read()
    return ""
