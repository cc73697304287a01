"""The launch key, which finds what to download. docs/reference/keys.md says what is in it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.key import harmless
from warmstart_agent.key.hardware import (
    by_driver_branch,
    cpu,
    driver_of,
    hardware,
)
from warmstart_agent.key.software import Installation
from warmstart_agent.legacy.keys import former_inputs, is_trusted
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

# Raise this when the hook's artifacts change meaning: older entries then simply miss.
_KEY_VERSION = 1


@dataclass(frozen=True)
class LaunchKey:
    inputs: dict[str, Any]
    driver: str = ""  # the exact version, where the inputs have its branch
    former: "LaunchKey | None" = None  # see legacy/keys.py
    was_program: bool = False  # in that form

    @property
    def digest(self) -> str:
        return digest(self.inputs)

    @property
    def shown(self) -> dict[str, Any]:
        """The inputs, as they may leave this machine."""
        return shown_inputs(self.inputs)

    @property
    def digests(self) -> list[str]:
        """What to look up, in turn."""
        if self.former and is_trusted(self.former.inputs, self.inputs):
            return [self.digest, self.former.digest]
        return [self.digest]

    @property
    def environment(self) -> dict[str, Any]:
        """The parts that every graph signature repeats, so that it is safe to look up alone."""
        return {
            part: self.inputs[part] for part in ("version", "hardware", "software", "variables")
        }


def launch_key(
    command: ServeCommand,
    installation: Installation,
    extra_caches: Sequence[str] = (),
    ignored: Sequence[str] = (),
) -> LaunchKey:
    software = installation.software()
    variables = {name: value for name, value in os.environ.items() if name not in extra_caches}
    found = hardware(software, several_ranks=command.several_ranks)
    chosen = {"device-ids": command.options.get("device-ids")} if "visible" in found else {}
    inputs = {
        "version": _KEY_VERSION,
        "software": software,
        "hardware": by_driver_branch(found),
        "model": {"name": redacted(command.model), "config": _local_config(command.model)},
        "arguments": _arguments(command, ignored) | {k: v for k, v in chosen.items() if v},
        "variables": redacted(harmless.significant_variables(variables, ignored)),
    } | ({"extra_caches": list(extra_caches)} if extra_caches else {})
    former = former_inputs(inputs, command, found, cpu, variables)
    earlier = LaunchKey(former) if former != inputs else None
    return LaunchKey(inputs, driver_of(found), earlier, command.program is not None)


def _arguments(command: ServeCommand, ignored: Sequence[str]) -> dict[str, Any]:
    significant = harmless.significant_arguments(command.options, ignored)
    if not command.is_program:
        return dict(redacted(significant))
    code = command.program.code if command.program else ""
    return {"code": code, "words": digest([command.other_words, significant])[:16]}


def _local_config(model: str) -> str | None:
    """Tells apart models mounted at one path. A hub's counts only in the graph signature."""
    try:
        return hashlib.sha256((Path(model) / "config.json").read_bytes()).hexdigest()[:16]
    except (OSError, ValueError):
        return None
