"""Judging a start by what the engine did with the restored files, not by the download."""

from typing import Any

from warmstart_agent.artifacts import Artifact
from warmstart_agent.errors import Reason
from warmstart_agent.kinds import BYTECODE, GRAPHS, MODEL_INFO
from warmstart_agent.log import counted, megabytes
from warmstart_agent.report import Outcome, Report
from warmstart_agent.restore import Restoration
from warmstart_agent.workspace import Workspace

_ALWAYS_LISTED = ("graphs", "inductor", "triton", "modelinfo")


def assess(workspace: Workspace, restoration: Restoration) -> Report:
    graphs = sorted(workspace.events("graph"), key=lambda graph: graph["rank"])
    if restoration.miss:  # a module may have met its twin's work in Inductor's cache
        own = {"source": "compiled", "reason": restoration.miss.reason, "message": ""}
        graphs = [g if g["reason"] == Reason.UNSHAREABLE else g | own for g in graphs]
    kinds = {}
    for name, files in workspace.inventory().items():
        restored = restoration.files.get(name, set())
        if name == GRAPHS.name:  # counted in artifacts
            files = {artifact.name for artifact in Artifact.sealed(workspace.graphs)}
            restored = {file.partition("/")[0] for file in restored}
        new = files - restored | _rebuilt(workspace, name, files & restored)
        if files or restored or name in _ALWAYS_LISTED:
            kinds[name] = {"restored": len(restored), "new": len(new)}
    report = Report(*_verdict(workspace, restoration, graphs, kinds), kinds=kinds)
    report.graphs = [
        {name: graph[name] for name in ("tag", "prefix", "rank", "source", "reason", "message")}
        for graph in graphs
    ]
    return report


def _rebuilt(workspace: Workspace, name: str, restored: set[str]) -> set[str]:
    """Restored files have their old times, and the gate is as old as this start."""
    kind = workspace.kinds[name]
    root, outputs = workspace.root / kind.directory, kind.rebuilt_in_place
    return {
        file
        for file in restored
        if file.endswith(outputs) and (root / file).stat().st_mtime > workspace.gate.stat().st_mtime
    }


def _verdict(
    workspace: Workspace,
    restoration: Restoration,
    graphs: list[dict[str, Any]],
    kinds: dict[str, dict[str, int]],
) -> tuple[Outcome, Reason, str]:
    if why := _hook_trouble(workspace):
        return Outcome.BYPASS, Reason.UNSUPPORTED_VLLM, why
    compiled = [graph for graph in graphs if graph["source"] == "compiled"]
    cost = f"compiled {len(compiled)} of {counted(len(graphs), 'graph')}"
    if restoration.entry is None:
        assert restoration.miss
        return Outcome.MISS, restoration.miss.reason, f"{restoration.miss}; {cost}"
    if compiled:
        # The rank that refused its artifact knows why; the others only followed it.
        first = min(compiled, key=lambda graph: graph["reason"] == Reason.RANKS_DISAGREE)
        outcome = Outcome.MISS if len(compiled) == len(graphs) else Outcome.PARTIAL
        return outcome, Reason(first["reason"]), f"{first['message']}; {cost}"
    # Neither is a compiler's work, and a borrowed entry comes too late for model information.
    aside = (BYTECODE.name, MODEL_INFO.name if restoration.is_borrowed else "")
    new = {name: counts["new"] for name, counts in kinds.items() if name not in aside}
    built = [f"{counted(count, 'file')} of {name}" for name, count in new.items() if count]
    if built:
        return Outcome.PARTIAL, Reason.KERNELS_BUILT, f"the entry lacked {', '.join(built)}"
    fetched = f"{megabytes(restoration.entry.size)} in {restoration.seconds:.1f} s"
    if restoration.is_borrowed:
        fetched += ", found by signature"
    for unused in workspace.events("spare-unused")[:1]:
        fetched += f"; a process did not start early, as {unused['why']}"
    return Outcome.HIT, Reason.RESTORED, f"{counted(len(graphs), 'graph')}, {fetched}"


def _hook_trouble(workspace: Workspace) -> str | None:
    for event in workspace.events("unsupported"):
        return str(event["message"])
    if not workspace.events("weights"):
        return "the hook did not run in vLLM's workers"
    if any(path.is_file() for path in (workspace.root / "vllm/torch_compile_cache").rglob("*")):
        return "vLLM compiled a graph by a route that the hook does not know"
    return None
