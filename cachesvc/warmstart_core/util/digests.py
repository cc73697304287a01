"""Digests of JSON values, and what differs between two such values."""

import hashlib
import json
from typing import Any, NamedTuple

_SHOWN_LENGTH = 80


class Difference(NamedTuple):
    path: tuple[str, ...]
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {shown(self.old)} -> {shown(self.new)}"


def digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> list[Difference]:
    """Each leaf that differs, in the documents' order. A missing field counts as null."""
    if type(old) is str and old == new:  # most leaves, and a search compares thousands
        return []
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        before, after = old or {}, new or {}
        found = [
            one
            for name in before | after
            for one in differences(before.get(name), after.get(name), (*path, name))
        ]
        if found or (old is None) == (new is None):
            return found
    # Not ==, for which True is 1 and NaN is not itself.
    return [Difference(path, old, new)] if digest(old) != digest(new) else []


def shown(value: object) -> str:
    text = value if isinstance(value, str) and value else json.dumps(value)
    return text if len(text) <= _SHOWN_LENGTH else text[: _SHOWN_LENGTH - 3] + "..."
