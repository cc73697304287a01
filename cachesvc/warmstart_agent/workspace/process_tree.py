"""The processes that a start spawned, as its entry records them, so that the next can start early.

A node is `{"variables": ..., "first": ..., "later": ..., "children": ...}`: what its parent had
changed in the environment, the modules that it imported before and after its own code began, and
the same for those that it spawned.
"""

import json
from contextlib import suppress
from typing import Any

from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Spawned
from warmstart_core.formats.shown import shown_variable

BEGUN = "-"  # in a list of imports, where the process's own code began

Node = dict[str, Any]


def recorded(workspace: Workspace) -> list[Node]:
    spawns = workspace.journal.events(Spawned)
    if not spawns:  # it may have forked them, by its plan
        with suppress(OSError, ValueError):
            return list(json.loads(workspace.preload_plan.read_bytes())["processes"])
    children = {spawn.child for spawn in spawns}

    def below(parents: set[int]) -> list[Node]:
        return [node(spawn) for spawn in spawns if spawn.pid in parents]

    def node(spawn: Spawned) -> Node:
        listed = workspace.imports / str(spawn.child)
        first, _, later = (listed.read_text() if listed.exists() else "").partition(f"{BEGUN}\n")
        return {
            "variables": spawn.variables,
            "after_driver": spawn.after_driver,
            "first": list(dict.fromkeys(first.split())),
            "later": list(dict.fromkeys(later.split())),
            "children": below({spawn.child}),
        }

    return below({spawn.pid for spawn in spawns} - children)


def may_record(name: str, value: str | None) -> bool:
    """A variable that is left out makes the preload plan wrong, which costs only time."""
    return bool(shown_variable(name, value) == value)
