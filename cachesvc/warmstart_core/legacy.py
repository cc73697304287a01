"""Every earlier form of what a store holds. It is frozen: users' data still has these."""

import json
import time
from typing import Any

from warmstart_core.util.digests import digest

QUARANTINE_NOTE = "quarantine.json"  # a part of an entry, before verdicts belonged to launch keys


def quarantined_for(note: bytes | None) -> str | None:
    try:
        found = json.loads(note or b'{"until": 0}')
        return str(found["why"]) if found["until"] >= time.time() else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return "its note is unreadable"


def origin_of(entry_id: str, cold_phases: dict[str, Any]) -> str:
    """Of an entry that names none. Its successors have its cold start's times unchanged."""
    return digest(cold_phases)[:32] if cold_phases else entry_id


def pins_name(operator: str) -> str:
    """Before it had the cluster's id too."""
    return digest(operator)[:32]
