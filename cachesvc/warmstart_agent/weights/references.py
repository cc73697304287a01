"""The other repositories that a model's own files name."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from warmstart_agent.engine.hub_models import HubModel, Role, is_hub_id
from warmstart_agent.weights.selection import Read

_WITH_CODE = ("config", "tokenizer_config", "preprocessor_config", "processor_config")
# Some models load a part of themselves from there, by routes that the hook does not know.
_NAMES_A_PART = ("_model_id", "vision_tower", "_encoder_name_or_path")


def needed_too(names: Collection[str], read: Read, runs_code: bool) -> list[HubModel]:
    """The target of a draft in the speculators format, and the homes of a model's classes."""
    found = []
    with suppress(LookupError, TypeError):
        verifier = _document("config", names, read)["speculators_config"]["verifier"]
        found.append(HubModel(verifier["name_or_path"]))
    for stem in _WITH_CODE if runs_code else ():
        for key, value in _texts(_document(stem, names, read)):
            if "auto_map" in key and "--" in value:
                found.append(HubModel(value.partition("--")[0], role=Role.SMALL_FILES))
    return [one for one in dict.fromkeys(found) if is_hub_id(one.name)]


def left_to_the_hub(names: Collection[str], read: Read) -> list[str]:
    return [
        f"{value}, which config.json names as {key[-1]}"
        for key, value in _texts(_document("config", names, read))
        if key and key[-1].endswith(_NAMES_A_PART) and "/" in value and is_hub_id(value)
    ]


def _document(stem: str, names: Collection[str], read: Read) -> Any:
    with suppress(ValueError):  # vLLM will say what is wrong with it
        return json.loads(read(f"{stem}.json")) if f"{stem}.json" in names else {}
    return {}


def _texts(value: Any, key: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        yield from (found for name in value for found in _texts(value[name], (*key, name)))
    elif isinstance(value, list):
        yield from (found for item in value for found in _texts(item, key))
