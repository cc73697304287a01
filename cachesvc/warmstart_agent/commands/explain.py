"""`warmstart explain`: why a start missed, or why one would."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from warmstart_agent.commands.advice import ADVICE
from warmstart_agent.commands.options import add_entry_options, own_and_command, store_of
from warmstart_agent.commands.read_report import read_starts
from warmstart_agent.engine.command import parse_command
from warmstart_agent.engine.entry_points import is_python, server_head
from warmstart_agent.key import LaunchKey
from warmstart_agent.supervisor.launch import check_program, inspect_launch
from warmstart_agent.transfer.explain_miss import explain_absence
from warmstart_agent.transfer.foresight import Foresight, foresee
from warmstart_agent.transfer.restore import check_cpu, look_up
from warmstart_core.flags import Parser
from warmstart_core.formats.manifest import is_program
from warmstart_core.formats.report import Outcome, Report, Reuse
from warmstart_core.store import SEARCH_SECONDS, Store
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import counted, progress
from warmstart_core.util.text import printable

_DESCRIPTION = """Say why a start missed, or why one would. Exit with 1 unless it is a hit.

REPORT is a report, a VllmDeployment in JSON, or - for standard input; it defaults to
WARMSTART_REPORT. Given a command, it asks the cache, and does not start vLLM.

examples:
  warmstart explain report.json
  warmstart explain -- vllm serve Qwen/Qwen3-8B --max-model-len 8192
  kubectl get vllmdeployment qwen -o json | warmstart explain -"""
_COMPILES = {
    True: "It will compile",
    False: "It will not compile",
    None: "Whether it will compile cannot be told",
}
_USAGE = "%(prog)s [options] [REPORT]\n       %(prog)s [options] -- vllm serve MODEL ..."


def main(arguments: list[str]) -> int:
    parser = Parser("explain", _DESCRIPTION, _USAGE)
    parser.add_argument("report", metavar="REPORT", nargs="?")
    add_entry_options(parser)
    parser.switch("--json", "print JSON")
    own, argv = own_and_command(arguments)
    options = parser.parse_intermixed_args(own)
    if argv and options.report:
        parser.error("give a report or a command, not both")
    if argv:
        check_program(argv[0])
        with progress() as show:
            show("asking the cache")
            report, foresight = _predict(
                store_of(options), argv, options.extra_caches or [], options.ignore or []
            )
    elif name := options.report or os.environ.get("WARMSTART_REPORT"):
        report, foresight = read_starts(name)[0][-1], None
    else:
        parser.error("name a report, or give a command after --")
    found = _findings(report, foresight)
    print(json.dumps(found, indent=2) if options.json else _text(report, found))
    return int(report.outcome is not Outcome.HIT)


def _predict(
    store: Store, argv: list[str], extra_caches: list[str], ignored: list[str]
) -> tuple[Report, Foresight]:
    as_stock = Foresight(None, "that depends on what stock vLLM has on this disk")
    if not (server_head(argv) or is_python(argv[0])):
        message = "what a launcher starts shows only when it runs: give the vllm serve command"
        return Report.bypass(CacheError(Reason.UNSUPPORTED_COMMAND, message)), as_stock
    try:
        _, key, why_by_content = inspect_launch(parse_command(argv), extra_caches, ignored)
    except CacheError as why:
        return Report.bypass(why), as_stock
    report, foresight = _ask(store, key)
    report.inputs, report.reuse = key.shown, Reuse.CONTENT if why_by_content else Reuse.SIGNATURE
    return report, foresight


def _ask(store: Store, key: LaunchKey) -> tuple[Report, Foresight]:
    try:
        entry = look_up(store, key.digests, SEARCH_SECONDS)
        check_cpu(entry)
    except CacheError as error:
        if error.reason is not Reason.NO_ENTRY:
            return Report(Outcome.MISS, error.reason, str(error)), Foresight(True, "")
        why_not = explain_absence(store, key, error)
        foresight = Foresight(None if why_not.has_failed else True, "")
        with suppress(LookupError, TypeError, AttributeError):  # a manifest may hold anything
            foresight = foresee(key, why_not.nearest) if why_not.nearest else foresight
        report = Report(Outcome.MISS, error.reason, why_not.message)
        return replace(report, differences=why_not.differences), foresight
    message = f"it would restore entry {entry.id[:12]}"
    if entry.graphs:
        message += f" and check its {counted(len(entry.graphs), 'graph')} against the model"
    return Report(Outcome.HIT, Reason.RESTORED, message), Foresight(False, "")


def _findings(report: Report, foresight: Foresight | None) -> dict[str, Any]:
    refusals = (str(g.get("message") or "") for g in report.graphs if g.get("source") != "cache")
    advice = ADVICE.get(report.reason, ("", "Upgrade Warmstart, to read this reason."))[1]
    if report.reason == Reason.NO_ENTRY and foresight and foresight.compiles is False:
        advice = "Nothing: it finds that entry by signature."
    elif report.reason == Reason.NO_ENTRY and is_program(report.inputs):
        advice = "Nothing: its first run fills the cache. So does a prewarm of a server like it."
    found = {
        "outcome": report.outcome,
        "reason": report.reason,
        "message": report.message,
        "differences": report.differences or list(dict.fromkeys(filter(None, refusals))),
        "advice": advice,
    }
    return found | ({"compiles": foresight.compiles, "why": foresight.why} if foresight else {})


def _text(report: Report, found: dict[str, Any]) -> str:
    lines = [str(report)]
    if found["differences"]:
        lines += ["", "What differs:", *(f"  {phrase}" for phrase in found["differences"])]
    if report.outcome is Outcome.MISS and "compiles" in found:
        lines += ["", ": ".join(filter(None, [_COMPILES[found["compiles"]], found["why"]])) + "."]
    if report.outcome is not Outcome.HIT:
        lines += ["", f"What to do: {found['advice']}"]
    return "\n".join(map(printable, lines))
