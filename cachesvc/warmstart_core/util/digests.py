"""Digests of JSON values, and what differs between two such values."""

import hashlib
import json
from collections.abc import Iterator

_SHOWN_LENGTH = 80


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def differences(old: object, new: object, path: str = "") -> Iterator[str]:
    """One phrase for each leaf that differs, such as `software.torch: 2.13.0 -> 2.14.1`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{path}.{name}".lstrip("."))
    elif digest(old) != digest(new):  # not ==, for which True is 1 and NaN is not itself
        yield f"{path}: {shown(old)} -> {shown(new)}"


def shown(value: object) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value)
    return text if len(text) <= _SHOWN_LENGTH else text[: _SHOWN_LENGTH - 3] + "..."
