"""The launch key, which finds what to download. docs/keys.md says what is in it and why."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warmstart_agent.digests import digest
from warmstart_agent.key import harmless
from warmstart_agent.key.hardware import hardware
from warmstart_agent.key.redaction import redacted
from warmstart_agent.key.software import Installation, is_cpu_build
from warmstart_agent.serve_command import ServeCommand

# Raise this when the hook's artifacts change meaning: older entries then simply miss.
_KEY_VERSION = 1


@dataclass(frozen=True)
class LaunchKey:
    inputs: dict[str, Any]

    @property
    def digest(self) -> str:
        return digest(self.inputs)

    @property
    def environment(self) -> dict[str, Any]:
        """The parts that every graph signature repeats, so that it is safe to look up alone."""
        return {
            part: self.inputs[part] for part in ("version", "hardware", "software", "variables")
        }


def launch_key(
    command: ServeCommand, installation: Installation, extra_caches: Sequence[str] = ()
) -> LaunchKey:
    software = installation.software()
    variables = {name: value for name, value in os.environ.items() if name not in extra_caches}
    return LaunchKey(
        {
            "version": _KEY_VERSION,
            "software": software,
            "hardware": hardware(
                cpu_build=is_cpu_build(software), several_ranks=command.several_ranks
            ),
            "model": {"name": redacted(command.model), "config": _local_config(command.model)},
            "arguments": redacted(harmless.significant_arguments(command.options)),
            "variables": redacted(harmless.significant_variables(variables)),
        }
        | ({"extra_caches": list(extra_caches)} if extra_caches else {})
    )


def _local_config(model: str) -> str | None:
    """Tells apart models mounted at one path. A hub's is not here yet; the signature covers it."""
    try:
        return hashlib.sha256((Path(model) / "config.json").read_bytes()).hexdigest()[:16]
    except (OSError, ValueError):
        return None
