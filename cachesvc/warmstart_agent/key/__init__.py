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
from warmstart_agent.key.packages import Package, always_counted
from warmstart_agent.key.software import Installation
from warmstart_agent.legacy.keys import (
    SECOND_HARMLESS_VARIABLE,
    environment_of,
    former_inputs,
    is_trusted,
)
from warmstart_core.formats.shown import shown_inputs
from warmstart_core.util.digests import digest
from warmstart_core.util.redaction import redacted

# Raise this when the hook's artifacts change meaning: older entries then simply miss.
_KEY_VERSION = 1


@dataclass(frozen=True)
class LaunchKey:
    inputs: dict[str, Any]
    driver: str = ""  # the exact version, where the inputs have its branch
    # As the releases at 7530778 and at 9898c9a computed the inputs; legacy/keys.py has the second.
    formers: tuple[dict[str, Any], ...] = ()
    packages: Sequence[Package] = ()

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
        trusted = (former for former in self.formers if is_trusted(former, self.inputs))
        return list(dict.fromkeys(map(digest, [self.inputs, *trusted])))

    def environment(self, inputs: dict[str, Any] | None = None) -> dict[str, Any]:
        """What every signature repeats of the key, or of other inputs on this installation."""
        found = environment_of(inputs or self.inputs)
        return found | {
            "software": always_counted(found["software"], self.packages),
            "variables": harmless.of_a_graph(found["variables"]),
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
    common = {
        "version": _KEY_VERSION,
        "software": software,
        "hardware": by_driver_branch(found),
        "model": {"name": redacted(command.model), "config": _local_config(command.model)},
    } | ({"extra_caches": list(extra_caches)} if extra_caches else {})

    def inputs(with_run_time: bool) -> dict[str, Any]:
        flags = harmless.significant_arguments(command.options, ignored, with_run_time)
        left_out = SECOND_HARMLESS_VARIABLE if with_run_time else harmless.VARIABLE
        return common | {
            "arguments": _arguments(command, flags) | {k: v for k, v in chosen.items() if v},
            "variables": redacted(harmless.significant_variables(variables, ignored, left_out)),
        }

    formers = (inputs(True), former_inputs(inputs(True), command, found, cpu, variables))
    return LaunchKey(inputs(False), driver_of(found), formers, installation.packages)


def _arguments(command: ServeCommand, significant: dict[str, Any]) -> dict[str, Any]:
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
