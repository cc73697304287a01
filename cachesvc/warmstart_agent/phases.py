"""Where a start's time went, from the hook's journal."""

from collections import defaultdict

from warmstart_agent.workspace import Workspace


def phases(workspace: Workspace, launched: float, total: float) -> dict[str, float]:
    """Seconds that add up to `total`. Of ranks, which work side by side, the slowest counts."""
    by_process: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for event in workspace.events("gate", "weights", "graph"):
        name = {"gate": "restore", "cache": "load", "compiled": "compile"}.get(
            event.get("source", event["event"]), event["event"]
        )
        by_process[name][event["pid"]] += event["seconds"]
    found = {name: max(seconds.values()) for name, seconds in by_process.items()}
    if gates := workspace.events("gate"):
        # vLLM's processes import one after another; the last one's gate ends that.
        found["imports"] = max(gate["at"] for gate in gates) - launched - found["restore"]
    order = ("imports", "restore", "weights", "compile", "load")
    result = {name: round(found.get(name, 0.0), 2) for name in order}
    return result | {"other": round(total - sum(result.values()), 2)}
