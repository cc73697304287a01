"""Reading starts from a report's file, or from a resource as kubectl prints it."""

import json
import sys
from pathlib import Path
from typing import Any

from warmstart_core.formats.phases import POD_PHASES, checked_phases
from warmstart_core.formats.report import VERSION, Report, partial_file
from warmstart_core.util.errors import CommandError, cause
from warmstart_core.util.files import decode_text


def read_starts(name: str) -> tuple[list[Report], list[str] | None]:
    """A resource may have two, the older first, and then says what changed between them."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else _file(name).read_bytes()
        document = _json(decode_text(data))
        if isinstance(document, dict) and "kind" in document:
            return _of_resource(document)
        return [Report.of(document)], None
    except (OSError, ValueError, RuntimeError) as error:
        source = "on standard input" if name == "-" else name
        raise CommandError(f"cannot read the report {source}: {cause(error)}") from None


def _file(name: str) -> Path:
    whole = Path(name).expanduser()
    return partial_file(whole) if not whole.exists() and partial_file(whole).exists() else whole


def _json(text: str) -> Any:
    if not text.strip():
        raise ValueError("it is empty")
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error}); from kubectl, ask for -o json") from None


def _of_resource(resource: dict[str, Any]) -> tuple[list[Report], list[str]]:
    if resource["kind"] not in ("VllmDeployment", "CachedWorkload"):
        raise ValueError(f"it is a {resource['kind']}, not one VllmDeployment or CachedWorkload")
    try:
        status = resource.get("status", {})
        if "lastStart" not in status:
            raise ValueError("none of its pods has reported a start yet")
        starts = [status[name] for name in ("previousStart", "lastStart") if name in status]
        return list(map(_of_status, starts)), list(map(str, starts[-1].get("changes", ())))
    except (AttributeError, KeyError, TypeError):
        raise ValueError("its status is malformed") from None


def _of_status(start: dict[str, Any]) -> Report:
    phases = checked_phases(start["phases"])
    own = {name: seconds for name, seconds in phases.items() if name not in POD_PHASES}
    return Report.of(
        start
        | {
            "version": VERSION,
            "ready_seconds": round(sum(own.values()), 2),
            "saved_seconds": start.get("savedSeconds"),
            "phases": own,
            "pod_phases": {name: phases[name] for name in POD_PHASES if name in phases},
        }
    )
