"""hack/reference: the manual's reference pages, from the parsers, the CRD, the chart and so on."""

import argparse
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import yaml
from prometheus_client import CollectorRegistry

from devkit.cluster.kube import CHART
from devkit.local import ROOT
from devkit.models.zoo import ZOO
from warmstart_agent.commands.advice import ADVICE
from warmstart_agent.commands.cache import COMMANDS as CACHE_COMMANDS
from warmstart_agent.commands.options import add_cache_options
from warmstart_agent.engine.internals import TESTED
from warmstart_agent.key.harmless import (
    CONFIGS_WITH_PLACES,
    OUTSIDE_THE_GRAPH,
    PLACES,
    RUN_TIME_ARGUMENTS,
    RUN_TIME_VARIABLES,
)
from warmstart_agent.key.packages import ALWAYS_COUNTED
from warmstart_cli import COMMANDS
from warmstart_core.flags import Parser
from warmstart_core.formats.harmless import ARGUMENTS, VARIABLES
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.errors import Reason
from warmstart_operator.controllers.metrics import Metrics as OperatorMetrics
from warmstart_server.metrics import Metrics as ServiceMetrics

FOLDER = ROOT / "docs/reference"

_MOST_LISTED = 6  # of a label's values
_SAMPLE_STATUS = {
    "conditions": [{"type": "", "reason": "", "status": ""}],
    "lastStart": {"phases": {"other": 0}},
}


def pages() -> dict[str, str]:
    parts = {
        "commands": _commands(),
        "resource": _resource(),
        "values": _values(),
        "metrics": _metrics(),
        "reasons": _reasons(),
        "models": _models(),
        "harmless": _harmless(),
        "releases": _releases(),
    }
    note = "<!-- Written by hack/reference. -->"
    return {f"{name}.md": "\n\n".join([note, *blocks]) + "\n" for name, blocks in parts.items()}


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _code(value: object) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _parser_of(words: list[str]) -> Parser:
    with (
        patch.dict(os.environ, {"XDG_CACHE_HOME": "/HOME/.cache"}, clear=True),
        patch.object(Parser, "print_help", autospec=True) as printed,
        suppress(SystemExit),
    ):
        COMMANDS[words[0]].main([*words[1:], "--help"])
    parser: Parser = printed.call_args.args[0]
    return parser


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "A variable can set any option but `--filename`: `WARMSTART_WORK_DIR` for `--work-dir`.\n"
        "Sizes look like `500M` or `20Gi`, and times like `30m` or `90d`.\n"
        "A mistake in a command exits with 2."
    )
    yield "## Reaching the cache"
    yield "Every command that uses the cache takes these options."
    add_cache_options(common := Parser("", ""))
    shared = {one.dest for one in common._actions}
    yield _options(one for one in _parser_of(["run"])._actions[1:] if one.dest in shared)
    for name in COMMANDS:
        for words in [[name, sub] for sub in CACHE_COMMANDS] if name == "cache" else [[name]]:
            parser = _parser_of(words)
            about, examples = re.split(r"\n\nexamples?:\n", parser.description or "")
            yield f"## `{parser.prog}`"
            yield about
            yield re.sub(r"(?m)^", "  ", examples)
            actions = [one for one in parser._actions[1:] if one.option_strings]
            if shared <= {one.dest for one in parser._actions}:
                actions = [one for one in actions if one.dest not in shared]
            if actions:
                yield _options(actions)


def _options(actions: Iterable[argparse.Action]) -> str:
    shown = (one for one in actions if one.help != argparse.SUPPRESS)
    return _table(["Option", "Meaning"], map(_option, shown))


def _harmless() -> Iterator[str]:
    yield "# What is left out of the launch key"
    yield "The first three tables cannot change compiled code, so they [cost no compile](keys.md)."
    configs = ", ".join(f"`--{name}`" for name in CONFIGS_WITH_PLACES)
    arguments, variables = (
        [*one.items(), *other.items()]
        for one, other in ((ARGUMENTS, RUN_TIME_ARGUMENTS), (VARIABLES, RUN_TIME_VARIABLES))
    )
    tables = {"Arguments": arguments, "Variables": variables, f"Keys of {configs}": PLACES.items()}
    for title, table in tables.items():
        yield f"## {title}"
        yield _table(["They set", "Names"], _named(table))
    yield "## Variables that change the launch key, and no graph"
    yield _table(["They set", "Names"], _named(OUTSIDE_THE_GRAPH.items()))
    yield "## Packages that always count"
    yield _table(["They are", "Names"], _named(ALWAYS_COUNTED.items()))


def _named(rows: Iterable[tuple[str, str]]) -> Iterator[list[str]]:
    return ([why, ", ".join(map(_code, names.split()))] for why, names in rows)


def _releases() -> Iterator[str]:
    yield "# Releases of vLLM"
    yield (
        "Every release since 0.11 is cached. The tests run each official CUDA build below on the\n"
        "[null GPU](tested.md), and check that a prewarm and a hit have this\n"
        "[reuse](agent.md#two-kinds-of-reuse). `warmstart doctor` says which any other gets."
    )
    rows = []
    for release, reuse in TESTED.items():
        lock = (ROOT / f"hack/requirements/cuda-{release}.txt").read_text()
        pins = dict(re.findall(r"(?m)^(vllm|torch)==(\S+)", lock))
        python = re.findall(r"Python (3.\d+)", lock)[0]
        rows.append([pins["vllm"], pins["torch"], python, _code(reuse)])
    yield _table(["vLLM", "torch", "Python", "Reuse"], rows)


def _option(action: argparse.Action) -> list[str]:
    usage = f"{', '.join(action.option_strings)} {action.metavar or ''}".strip()
    return [_code(usage), str(action.help).replace("/HOME", "~")]


def _resource() -> Iterator[str]:
    (version,) = yaml.safe_load((ROOT / "crds/vllmdeployments.yaml").read_text())["spec"][
        "versions"
    ]
    parts = version["schema"]["openAPIV3Schema"]["properties"]
    yield "# The `VllmDeployment` resource"
    yield f"Its `apiVersion` is `warmstart.dev/{version['name']}`, and its short name is `vd`."
    for part in ("spec", "status"):
        yield f"## `{part}`"
        yield _table(["Field", "Type", "Meaning"], _fields(parts[part], ""))
    yield "## `CachedWorkload`"
    yield (
        "The operator makes one for each [labelled workload](../guides/label-a-workload.md"
        "#see-what-happened). Its short name is `cw`. `spec.targetRef` has the workload's "
        "`apiVersion`, `kind` and `name`. Its status has the `model` that the command seems to "
        "name, and as above `conditions`, `pools`, `lastStart` and `previousStart`."
    )


def _fields(schema: dict[str, Any], above: str) -> Iterator[list[str]]:
    for name, field in schema.get("properties", {}).items():
        about = field.get("description", "")
        about += f" The default is {_code(field['default'])}." if field.get("default") else ""
        kind = ", ".join(map(_code, field.get("enum", ()))) or field.get("type", "number or text")
        yield [_code(above + name), kind, about]
        if name not in ("template", "previousStart"):  # Kubernetes' own, and as lastStart
            yield from _fields(field, f"{above}{name}.")
            yield from _fields(field.get("items", {}), f"{above}{name}[].")


def _values() -> Iterator[str]:
    yield "# The chart's values"
    yield _table(["Value", "Default", "Meaning"], chart_values())


def chart_values() -> Iterator[list[str]]:
    """A comment describes the values below it, up to the next comment."""
    path: list[str] = []
    comment, is_new = "", True
    for line in (CHART / "values.yaml").read_text().splitlines():
        if line.lstrip().startswith("#"):
            comment, is_new = ("" if is_new else comment) + line.lstrip(" #") + " ", False
        elif found := re.fullmatch(r"( *)(\w+):(.*)", line):
            path[len(found[1]) // 2 :], is_new = [found[2]], True
            if found[3]:
                yield [_code(".".join(path)), _code(found[3].strip()), comment]


def _metrics() -> Iterator[str]:
    operator = OperatorMetrics()
    operator.show(("", ""), _SAMPLE_STATUS, "")
    operator.pods.counts = lambda: {("", ""): 0}
    operator.pods.under_way = lambda: [(("", ""), Report(Outcome.HIT, "", "", phase="other"))]
    yield "# Metrics"
    yield "Both also export the usual `process_` metrics."
    for title, metrics in (("The cache service", ServiceMetrics()), ("The operator", operator)):
        yield f"## {title}"
        yield _table(["Metric", "Type", "Labels", "Meaning"], _families(metrics.registry))


def _families(registry: CollectorRegistry) -> Iterator[list[str]]:
    for family in sorted(registry.collect(), key=lambda family: family.name):
        if family.name.startswith("warmstart_"):
            labels = []
            for label in (name for name in family.samples[0].labels if name != "le"):
                values = dict.fromkeys(sample.labels.get(label) for sample in family.samples)
                listed = f" ({', '.join(map(str, values))})"
                labels.append(_code(label) + (listed if 1 < len(values) <= _MOST_LISTED else ""))
            name = family.name + ("_total" if family.type == "counter" else "")
            yield [_code(name), family.type, ", ".join(labels), family.documentation]


def _reasons() -> Iterator[str]:
    yield "# Reasons"
    yield "Every start's [report](reports.md) has one, and its message gives the particulars."
    rows = ([_code(str(reason)), *ADVICE[reason]] for reason in Reason)
    yield _table(["Reason", "Means", "What to do"], rows)


def _models() -> Iterator[str]:
    yield "# Tested models"
    yield (
        "Warmstart has no code for any one model. These are the architectures that its tests\n"
        "cover, each as a tiny checkpoint with seeded weights. For each, a prewarm must publish,\n"
        "and a new process must then get a hit with the same answers. The CPU runs vLLM 0.32.\n"
        "The [null GPU](tested.md) runs vLLM 0.35, and computes no answers."
    )
    rows = (
        [name, case.kind, _code(case.architecture), ", ".join(case.devices)]
        for name, case in ZOO.items()
    )
    yield _table(["Case", "Kind", "Architecture", "Tested on"], rows)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for page, text in pages().items():
        (FOLDER / page).write_text(text)
