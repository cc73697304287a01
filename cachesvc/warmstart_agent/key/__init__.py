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
    as_the_first_release_saw,
    by_driver_branch,
    driver_of,
    hardware,
)
from warmstart_agent.key.software import Installation
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

# Raise this when the hook's artifacts change meaning: older entries then simply miss.
_KEY_VERSION = 1


@dataclass(frozen=True)
class LaunchKey:
    inputs: dict[str, Any]
    driver: str = ""  # the exact version, where the inputs have its branch
    former: "LaunchKey | None" = None  # what the first release computed, if that differs
    was_program: bool = False  # to the first release

    @property
    def digest(self) -> str:
        return digest(self.inputs)

    @property
    def shown(self) -> dict[str, Any]:
        """The inputs, as they may leave this machine."""
        return shown_inputs(self.inputs)

    @property
    def digests(self) -> list[str]:
        """What to look up, in turn. A former key that did not name the GPU is not trusted."""
        former = self.former
        if former and ("gpus" in former.inputs["hardware"]) == ("gpus" in self.inputs["hardware"]):
            return [self.digest, former.digest]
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
    former = inputs | {
        "hardware": as_the_first_release_saw(found),
        "arguments": redacted(harmless.former_arguments(command.typed_options)),
        "variables": redacted(harmless.former_variables(variables)),
    }
    if program := command.program:
        former["model"] = {"name": program.name, "config": None}
        former["arguments"] = {"code": program.code, "words": program.words}
        seen = as_the_first_release_saw(found)
        former["hardware"] = {name: seen[name] for name in seen if name != "interconnect"}
    earlier = LaunchKey(former) if former != inputs else None
    return LaunchKey(inputs, driver_of(found), earlier, program is not None)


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
