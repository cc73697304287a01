"""Why a launch key has no entry: how it differs from the nearest that has one."""

import shlex
from dataclasses import dataclass

from warmstart_agent.key import LaunchKey
from warmstart_core.formats.key_diff import changes, differing, summary
from warmstart_core.formats.manifest import Manifest, is_program
from warmstart_core.store import SEARCH_SECONDS, Store
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason


@dataclass(frozen=True)
class Explanation:
    message: str
    differences: list[str]
    advice: str = ""  # the end of the message, if replicas keep missing on the same inputs
    nearest: Manifest | None = None
    has_failed: bool = False  # the search


def explain_absence(store: Store, key: LaunchKey, absent: CacheError) -> Explanation:
    try:
        entry, alike = within(SEARCH_SECONDS, "the search", lambda: store.nearest(key.shown))
    except CacheError as error:
        failed = "" if error.reason is Reason.NO_ENTRY else "cannot look for the nearest: "
        return Explanation(f"{absent}: {failed}{error}", [], has_failed=bool(failed))
    if not (differences := changes(entry.inputs, key.inputs)):
        return Explanation(f"{absent} until another start published one just now", [])
    nearest = f"against the nearest, {entry.id[:12]}: {summary(differences)}"
    places = differing(entry.inputs, key.inputs)
    repeated = "" if is_program(key.inputs) else _repeated(places, alike)
    return Explanation(f"{absent}; {nearest}{repeated}", differences, repeated, entry)


def _repeated(paths: list[str], alike: int) -> str:
    parts, _, names = zip(*(path.partition(".") for path in paths), strict=True)
    if alike < 2 or not set(parts) <= {"arguments", "variables"}:
        return ""
    options = " ".join(f"--ignore {shlex.quote(name)}" for name in names)
    return (
        f"; {alike} entries differ only in {' and '.join(names)}: if each replica has its own "
        f"value, and that cannot change compiled code, give {options}"
    )
