"""Judging a start by what the engine did before it was ready, not by the download."""

import math
from dataclasses import replace
from typing import Any

from warmstart_agent.transfer.restore import Restoration
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_agent.workspace.journal import (
    ByContent,
    CompilerRan,
    E,
    EarlyProcessUnused,
    GraphDone,
    Listening,
    Unsupported,
    WeightsLoaded,
)
from warmstart_agent.workspace.kinds import GRAPHS, MODEL_INFO, NOT_COMPILED
from warmstart_agent.workspace.ledger import LEFT_OVER, RESTORED, TAKEN, Files
from warmstart_core.formats.report import Outcome, Report, Reuse
from warmstart_core.util.errors import Reason
from warmstart_core.util.log import counted, megabytes

_ALWAYS_LISTED = ("graphs", "inductor", "triton", "modelinfo")


def assess(workspace: Workspace, restoration: Restoration) -> Report:
    late, kinds = late_files(workspace), {}
    every_restored, leftovers = map(workspace.ledger.of, (RESTORED, LEFT_OVER))
    for name, files in workspace.inventory().items():
        files, restored = files - late.get(name, set()), every_restored.get(name, set())
        if name == GRAPHS.name:  # counted in artifacts
            files, restored = _artifacts(workspace, files), {f.partition("/")[0] for f in restored}
        rebuilt = workspace.rebuilt(kind := workspace.kinds[name], files & restored)
        new = files - restored | rebuilt - workspace.made_since_ready(kind, rebuilt)
        if restoration.entry:  # what an earlier start built does not make a hit partial
            new -= leftovers.get(name, set())
        if files or restored or name in _ALWAYS_LISTED:
            kinds[name] = {"restored": len(restored), "new": len(new)}
    graphs = _sources(_before_ready(workspace, GraphDone), restoration)
    report = Report(*_verdict(workspace, restoration, graphs, kinds), kinds=kinds)
    if report.outcome is not Outcome.BYPASS:
        report.reuse = Reuse.CONTENT if workspace.journal.events(ByContent) else Reuse.SIGNATURE
    every_graph = _sources(workspace.journal.events(GraphDone), restoration)
    report.graphs = list(map(_described, every_graph))
    report.late_files = {name: len(files) for name, files in late.items()}
    return report


def _before_ready(workspace: Workspace, wanted: type[E]) -> list[E]:
    ready = min((event.at for event in workspace.journal.events(Listening)), default=math.inf)
    return [event for event in workspace.journal.events(wanted) if event.at < ready]


def _described(graph: GraphDone) -> dict[str, Any]:
    place = {"tag": graph.tag, "prefix": graph.prefix, "rank": graph.rank}
    source = "compiled" if graph.was_compiled else "cache"
    return place | {"source": source, "reason": graph.reason, "message": graph.message}


def late_files(workspace: Workspace) -> Files:
    """What was built for requests, by kind."""
    kinds = [kind for kind in workspace.kinds.values() if kind.name not in NOT_COMPILED]
    new = workspace.ledger.without({k.name: workspace.files(k) for k in kinds}, RESTORED, TAKEN)
    late = {kind.name: workspace.made_since_ready(kind, new[kind.name]) for kind in kinds}
    return {name: files for name, files in late.items() if files}


def _artifacts(workspace: Workspace, files: set[str]) -> set[str]:
    sealed = {artifact.name for artifact in Artifact.sealed(workspace.graphs)}
    return sealed & {file.partition("/")[0] for file in files}


def _sources(graphs: list[GraphDone], restoration: Restoration) -> list[GraphDone]:
    graphs = [one for one in graphs if one.reason is not Reason.DISABLED]
    if miss := restoration.miss:  # a module may have met its twin's work in Inductor's cache
        graphs = [
            one
            if one.reason is Reason.UNSHAREABLE
            else replace(one, reason=miss.reason, message="")
            for one in graphs
        ]
    return sorted(graphs, key=lambda graph: graph.rank)


def _verdict(
    workspace: Workspace,
    restoration: Restoration,
    graphs: list[GraphDone],
    kinds: dict[str, dict[str, int]],
) -> tuple[Outcome, Reason, str]:
    if why := _hook_trouble(workspace):
        return Outcome.BYPASS, Reason.UNSUPPORTED_VLLM, why
    compiled = [graph for graph in graphs if graph.was_compiled]
    cost = f"compiled {len(compiled)} of {counted(len(graphs), 'graph')}"
    if restoration.entry is None:
        assert restoration.miss
        return Outcome.MISS, restoration.miss.reason, f"{restoration.miss}; {cost}"
    if compiled:
        # The rank that refused its artifact knows why; the others only followed it.
        first = min(compiled, key=lambda graph: graph.reason is Reason.RANKS_DISAGREE)
        outcome = Outcome.MISS if len(compiled) == len(graphs) else Outcome.PARTIAL
        return outcome, first.reason, f"{first.message}; {cost}"
    # A late restore comes after model info was needed.
    aside = (*NOT_COMPILED, MODEL_INFO.name if restoration.is_late else "")
    new = {name: counts["new"] for name, counts in kinds.items() if name not in aside}
    built = [f"{counted(count, 'file')} of {name}" for name, count in new.items() if count]
    said = [f"the entry lacked {', '.join(built)}"] if built else []
    if ran := sorted({build.name for build in _before_ready(workspace, CompilerRan)}):
        said.append(f"{' and '.join(ran)} built kernels")
    if said:
        return Outcome.PARTIAL, Reason.KERNELS_BUILT, "; ".join(said)
    fetched = f"{megabytes(restoration.entry.size)} in {restoration.seconds:.1f} s"
    if restoration.by_signature:
        fetched += ", found by graph signature"
    if restoration.is_local:
        fetched += ", from this machine's own copy, as the cache cannot be used"
    if workspace.journal.events(ByContent) and len(graphs) > 0:
        fetched += "; this vLLM traces at each start"
    for unused in workspace.journal.events(EarlyProcessUnused)[:1]:
        fetched += f"; a process did not start early, as {unused.why}"
    return Outcome.HIT, Reason.RESTORED, f"{counted(len(graphs), 'graph')}, {fetched}"


def _hook_trouble(workspace: Workspace) -> str | None:
    for event in workspace.journal.events(Unsupported):
        return event.message
    if not workspace.journal.events(WeightsLoaded):
        return "the hook did not run in vLLM's workers"
    if workspace.journal.events(ByContent):  # vLLM then writes only notes for debugging there
        return None
    if any(path.is_file() for path in (workspace.root / "vllm/torch_compile_cache").rglob("*")):
        return "vLLM compiled a graph by a route that the hook does not know"
    return None
