"""Where a start's time went, from the hook's journal."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

POD_PHASES = ("scheduling", "pull", "init")
PHASES = (
    *("imports", "restore", "weights", "tracing", "compile", "load"),
    *("warmup", "capture", "server", "other"),
)
# Steps nest, and processes work side by side. Each moment goes to the first of these under way.
_PRECEDENCE = (
    *("compile", "tracing", "load", "capture", "weights", "warmup"),
    *("restore", "imports", "server"),
)
_ACTIVITIES = {
    "loading-weights": "loading the weights",
    "weights": "warming up",
    "graph-begun": "compiling or loading a graph",
    "graph": "warming up",
}
_LONGEST_SECONDS = 366 * 86400

Phases = dict[str, float]
Span = tuple[str, float, float]  # a phase, and when it began and ended


def phases(events: list[dict[str, Any]], began: float, launched: float, total: float) -> Phases:
    """Seconds that add up to `total`, the time since `began`. vLLM ran from `launched`."""
    whole = round(total * 100)  # in hundredths, so that rounding loses nothing

    def tick(moment: float) -> int:
        return min(max(round((moment - began) * 100), 0), whole)

    spans = [(name, tick(a), tick(b)) for name, a, b in _spans(events, launched, began + total)]
    spent = dict.fromkeys(PHASES, 0)
    for a, b in pairwise(sorted({0, whole, *(edge for span in spans for edge in span[1:])})):
        active = {name for name, start, end in spans if start <= a and b <= end}
        spent[next((name for name in _PRECEDENCE if name in active), "other")] += b - a
    return {name: ticks / 100 for name, ticks in spent.items()}


def _spans(events: list[dict[str, Any]], launched: float, ready: float) -> Iterator[Span]:
    engine_ends = []
    for event in events:
        if "seconds" not in event or (start := event["at"] - event["seconds"]) > ready:
            continue
        if event["event"] == "gate":  # a process has ended its imports, and waited for the files
            yield "imports", launched, start
            yield "restore", start, event["at"]
            continue
        engine_ends.append(event["at"])
        if event["event"] == "graph":
            traced = start + event["tracing_seconds"]
            yield "tracing", start, traced
            yield "load" if event["source"] == "cache" else "compile", traced, event["at"]
        else:
            yield event["event"], start, event["at"]
    if engine_ends:
        yield "server", max(engine_ends), ready


def activity(events: list[dict[str, Any]]) -> str:
    """What a start that is under way is doing."""
    begun = (
        _ACTIVITIES[event["event"]] for event in reversed(events) if event["event"] in _ACTIVITIES
    )
    return next(begun, "importing")


def seconds_saved(cold: object, now: Phases) -> float | None:
    """Weights are left out: either start may have downloaded them, whatever the cache held."""
    try:
        before = checked_phases(cold)
    except ValueError:
        return None
    cost = [sum(one.values()) - one.get("weights", 0) for one in (before, now)]
    return round(max(cost[0] - cost[1], 0), 2) if before else None


def checked_seconds(value: object) -> float:
    if isinstance(value, int | float) and 0 <= value <= _LONGEST_SECONDS:
        return float(value)
    raise ValueError(f"{repr(value)[:40]} is not a number of seconds")


def checked_phases(value: object) -> Phases:
    if not isinstance(value, dict) or len(value) > 4 * len(PHASES):
        raise ValueError("its phases are not seconds by name")
    if not all(re.fullmatch(r"[a-z_]{1,24}", name) for name in value):
        raise ValueError("a phase's name is not a word")
    return {name: checked_seconds(seconds) for name, seconds in value.items()}
