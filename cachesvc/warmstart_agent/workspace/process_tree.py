"""The processes that a start spawned, as its entry records them, so that the next can start early.

A node is `{"variables": ..., "first": ..., "later": ..., "children": ...}`: what its parent had
changed in the environment, the modules that it imported before and after its own code began, and
the same for those that it spawned.
"""

import re
from typing import Any

from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Spawned
from warmstart_core.util.redaction import names_secret, redact_urls

BEGUN = "-"  # in a list of imports, where the process's own code began

Node = dict[str, Any]

_PLAIN = re.compile(r"[\w.,:/={}\[\] +@$-]{0,4096}", re.ASCII)


def recorded(workspace: Workspace) -> list[Node]:
    spawns = workspace.journal.events(Spawned)
    children = {spawn.child for spawn in spawns}

    def below(parents: set[int]) -> list[Node]:
        return [node(spawn) for spawn in spawns if spawn.pid in parents]

    def node(spawn: Spawned) -> Node:
        listed = workspace.imports / str(spawn.child)
        first, _, later = (listed.read_text() if listed.exists() else "").partition(f"{BEGUN}\n")
        return {
            "variables": spawn.variables,
            "first": list(dict.fromkeys(first.split())),
            "later": list(dict.fromkeys(later.split())),
            "children": below({spawn.child}),
        }

    return below({spawn.pid for spawn in spawns} - children)


def may_record(name: str, value: str | None) -> bool:
    """A variable that is left out makes the preload plan wrong, which costs only time."""
    if value is None:
        return True
    return not names_secret(name) and bool(_PLAIN.fullmatch(value)) and redact_urls(value) == value
