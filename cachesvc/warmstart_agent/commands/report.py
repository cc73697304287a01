"""`warmstart report`: one start's phases, or what changed between two starts."""

import json
import os
import sys
from typing import Any

from warmstart_agent.commands.read_report import read_starts
from warmstart_core.flags import Parser
from warmstart_core.formats.key_diff import changes
from warmstart_core.formats.phases import PHASES, POD_PHASES
from warmstart_core.formats.report import Report
from warmstart_core.util.text import printable

_DESCRIPTION = """Draw where a start's time went, or compare two starts.

A and B are reports, or - for standard input; A defaults to WARMSTART_REPORT. Given a
VllmDeployment, it compares the starts before and after the last rollout.

examples:
  warmstart report before.json after.json
  kubectl get vllmdeployment qwen -o json | warmstart report -"""
_WIDTH = 40
_NOISE_SECONDS = 0.05


def main(arguments: list[str]) -> int:
    parser = Parser("report", _DESCRIPTION)
    parser.add_argument("a", metavar="A", nargs="?", default=os.environ.get("WARMSTART_REPORT"))
    parser.add_argument("b", metavar="B", nargs="?")
    parser.switch("--json", "print JSON")
    options = parser.parse_intermixed_args(arguments)
    if not options.a:
        parser.error("name a report")
    starts, changed = read_starts(options.a)
    if options.b:
        starts, changed = [starts[-1], read_starts(options.b)[0][-1]], None
    if len(starts) == 1:
        document, lines = _summary(starts[0]), _drawing(starts[0])
    else:
        document = _comparison(starts[0], starts[1], changed)
        lines = _contrast(starts[0], starts[1], document)
    print(json.dumps(document, indent=2) if options.json else "\n".join(map(printable, lines)))
    return 0


def _names(*reports: Report) -> list[str]:
    given = [name for report in reports for name in report.all_phases]
    return [name for name in dict.fromkeys([*POD_PHASES, *PHASES, *given]) if name in given]


def _summary(report: Report) -> dict[str, Any]:
    return {
        "outcome": report.outcome,
        "reason": report.reason,
        "seconds": report.total_seconds,
        "phases": {name: report.all_phases[name] for name in _names(report)},
    }


def _comparison(a: Report, b: Report, changed: list[str] | None) -> dict[str, Any]:
    growth = {
        name: round(b.all_phases.get(name, 0) - a.all_phases.get(name, 0), 2)
        for name in _names(a, b)
    }
    most = max(growth, key=growth.__getitem__)
    if changed is None and a.inputs and b.inputs:
        changed = changes(a.inputs, b.inputs)
    # A start without the cache has one phase, so every other would seem to have grown.
    comparable = all(set(report.phases) - {"other"} for report in (a, b))
    return {
        "a": _summary(a),
        "b": _summary(b),
        "growth": growth,
        "grew_most": most if comparable and growth[most] >= _NOISE_SECONDS else None,
        "changes": changed,
    }


def _drawing(report: Report) -> list[str]:
    lines, elapsed, total = [str(report), ""], 0.0, report.total_seconds or 1
    for name, seconds in _summary(report)["phases"].items():
        if seconds >= _NOISE_SECONDS:
            bar = " " * round(_WIDTH * min(elapsed / total, 1)) + _bar(seconds / total)
            lines.append(f"{name:<11}{seconds:7.1f} s {seconds / total:4.0%}  {bar}")
        elapsed += seconds
    lines.append(f"{'total':<11}{report.total_seconds:7.1f} s")
    if report.saved_seconds:
        lines += ["", f"It saved {report.saved_seconds:.1f} s against its entry's cold start."]
    return lines


def _contrast(a: Report, b: Report, comparison: dict[str, Any]) -> list[str]:
    growth, most = comparison["growth"], comparison["grew_most"]
    scale = max(*map(abs, growth.values()), 1)
    lines = [f"A: {a}", f"B: {b}", "", f"{'':<11}{'A':>7}{'B':>8}{'change':>9}"]
    for name, change in growth.items():
        before, after = a.all_phases.get(name, 0), b.all_phases.get(name, 0)
        if max(before, after) >= _NOISE_SECONDS:
            bar = ("+" if change > 0 else "-") * round(_WIDTH * abs(change) / scale)
            lines.append(f"{name:<11}{before:7.1f}{after:8.1f}{change:+9.1f}  {bar}".rstrip())
    before, after = a.total_seconds, b.total_seconds
    lines += [f"{'total':<11}{before:7.1f}{after:8.1f}{after - before:+9.1f}", ""]
    if most:
        lines.append(f"The phase that grew most is {most}, by {growth[most]:.1f} s.")
    elif max(growth.values()) < _NOISE_SECONDS:
        lines.append("No phase grew.")
    if changed := comparison["changes"]:
        return [*lines, "These inputs changed:", *(f"  {phrase}" for phrase in changed)]
    unknown = "A start without the cache records neither phases nor inputs."
    return [*lines, unknown if changed is None else "No input of the launch key changed."]


def _bar(share: float) -> str:
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    return block * max(round(_WIDTH * min(share, 1)), 1)
