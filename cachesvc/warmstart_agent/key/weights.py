"""Whether two starts should give the same answers. Unlike the launch key, this has the weights."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import HubModel, in_hub_cache
from warmstart_agent.key import harmless
from warmstart_core.util.digests import digest

_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_SAMPLES, _SAMPLE_BYTES = 64, 1024  # a fine-tune changes whole layers
_SAMPLING = ("generation-config", "override-generation-config")


def fingerprints(
    command: ServeCommand, ignored: Sequence[str] = (), folder: Path | None = None
) -> list[str]:
    """Today's form, and that of 7530778. Call it once vLLM has its weights.

    Those that it streams are known by their name alone.
    """
    options, weights = command.options, []
    with suppress(OSError, ValueError):
        weights = [(path.name, _sampled(path)) for path in _files(folder or place_of(command))]
    forms = (harmless.significant_arguments(options, ignored, form) for form in (False, True))
    sampling = [options.get(name) for name in _SAMPLING]
    return [digest([weights or command.model, arguments, sampling]) for arguments in forms]


def place_of(command: ServeCommand) -> Path:
    """The file or folder that vLLM loads, if it is on this machine."""
    if os.path.exists(command.model):
        return Path(command.model)
    model = HubModel(command.model, str(command.options.get("revision") or "main"))
    return in_hub_cache(model, command.options.get("download-dir"))


def _files(place: Path) -> list[Path]:
    if place.is_file():
        return [place]
    names = (*_SUFFIXES, "config.json")
    return sorted(path for path in place.iterdir() if path.name.endswith(names))


def _sampled(path: Path) -> str:
    hasher, size = hashlib.sha256(), path.stat().st_size
    with path.open("rb", buffering=0) as file:
        for at in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
            hasher.update(os.pread(file.fileno(), _SAMPLE_BYTES, at))
    return f"{size} {hasher.hexdigest()}"
