"""Where a start's time went, from its journal."""

from collections.abc import Iterator
from itertools import pairwise

from warmstart_agent.workspace.journal import (
    Checked,
    Event,
    GraphBegun,
    GraphDone,
    KernelsAwaited,
    RestoreAwaited,
    Step,
    WeightsAwaited,
    WeightsBegun,
    WeightsLoaded,
    WorkerStep,
)
from warmstart_core.formats.phases import PHASES, Phases, checked_phases

# Steps nest, and processes work side by side. Each moment goes to the first of these under way.
_PRECEDENCE = (
    *("compile", "tracing", "load", "capture", "download", "restore", "weights", "warmup"),
    *("imports", "check", "server"),
)
_ACTIVITIES: dict[type[Event], str] = {
    WeightsBegun: "loading the weights",
    WeightsLoaded: "warming up",
    GraphBegun: "compiling or loading a graph",
    GraphDone: "warming up",
}

Span = tuple[str, float, float]  # a phase, and when it began and ended


def phases(steps: list[Step], began: float, launched: float, total: float) -> Phases:
    """Seconds that add up to `total`, the time since `began`. vLLM ran from `launched`."""
    whole = round(total * 100)  # in hundredths, so that rounding loses nothing

    def tick(moment: float) -> int:
        return min(max(round((moment - began) * 100), 0), whole)

    spans = [(name, tick(a), tick(b)) for name, a, b in _spans(steps, launched, began + total)]
    spent = dict.fromkeys(PHASES, 0)
    for a, b in pairwise(sorted({0, whole, *(edge for span in spans for edge in span[1:])})):
        active = {name for name, start, end in spans if start <= a and b <= end}
        spent[next((name for name in _PRECEDENCE if name in active), "other")] += b - a
    return {name: ticks / 100 for name, ticks in spent.items()}


def _spans(steps: list[Step], launched: float, ready: float) -> Iterator[Span]:
    steps = [step for step in steps if step.began <= ready]
    for step in steps:
        if isinstance(step, RestoreAwaited):
            yield "imports", launched, step.began
            yield "restore", step.began, step.at
        elif isinstance(step, KernelsAwaited):
            yield "restore", step.began, step.at
        elif isinstance(step, WeightsAwaited):
            yield "download", step.began, step.at
        elif isinstance(step, GraphDone):
            traced = step.began + step.tracing_seconds
            yield "tracing", step.began, traced
            yield "compile" if step.was_compiled else "load", traced, step.at
        elif isinstance(step, WorkerStep):
            yield step.phase, step.began, step.at
        elif isinstance(step, Checked):
            yield "check", step.began, step.at
    if engine_ends := [step.at for step in steps if isinstance(step, GraphDone | WorkerStep)]:
        yield "server", max(engine_ends), ready


def activity(events: list[Event]) -> str:
    """What a start that is under way is doing."""
    begun = (_ACTIVITIES.get(type(event)) for event in reversed(events))
    return next(filter(None, begun), "importing")


def seconds_saved(cold: object, now: Phases) -> float | None:
    """Weights are left out: either start may have downloaded them, whatever the cache held."""
    try:
        before = checked_phases(cold)
    except ValueError:
        return None
    left_out = ("download", "weights")
    cost = [sum(one[name] for name in one if name not in left_out) for one in (before, now)]
    return round(max(cost[0] - cost[1], 0), 2) if before else None
