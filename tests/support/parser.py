"""Our reading of generated command lines, against that of a real vLLM."""

import json
import random
from collections import defaultdict

from devkit.local import run
from support.paths import PROGRAMS
from warmstart_agent.engine.command import parse_serve_command
from warmstart_core.formats.vllm_flags import VALUE_COUNTS, long_name

# For each setting, its flags, and its values with their spellings. None of them is a default.
_SETTINGS = [
    (["--tensor-parallel-size", "-tp"], [[["2"]], [["4"]]]),
    (["--pipeline-parallel-size", "-pp"], [[["2"]]]),
    (["--max-model-len"], [[["8192"], ["8K"]], [["8000"], ["8k"]]]),
    (["--gpu-memory-utilization"], [[["0.5"], [".50"]]]),
    (["--seed"], [[["-1"]], [["7"]]]),
    (["--enforce-eager"], [[[]]]),
    (["--enable-expert-parallel", "-ep"], [[[]]]),
    (["--no-enable-chunked-prefill"], [[[]]]),
    (["--cudagraph-capture-sizes"], [[["1", "2"]], [["4"]]]),
    (["--hf-overrides"], [[['{"a": 1}'], ['{"a":1}']]]),
]


def _spelt(chance, flags, values):
    flag = chance.choice(flags)
    if flag.startswith("--"):
        flag = flag[: len(flag) - chance.choice([0, 0, 1, 2, 3, 5])]
        flag = "--" + flag[2:].replace("-", chance.choice("-_"))
    return (
        [f"{flag}={values[0]}"] if len(values) == 1 and chance.random() < 0.5 else [flag, *values]
    )


def _lines():
    chance = random.Random(14)
    for _ in range(60):
        chosen = [(flags, chance.choice(values)) for flags, values in chance.sample(_SETTINGS, 3)]
        model = chance.choice(["a/b", "/models/c"])
        for _ in range(5):
            parts = [_spelt(chance, flags, chance.choice(spellings)) for flags, spellings in chosen]
            parts.append(
                chance.choice([[model], [model], ["--model", model], [f"--model={model}"]])
            )
            chance.shuffle(parts)
            yield [word for part in parts for word in part]


def check_against(python, folder, variables=None):
    lines, output = list(_lines()), folder / "parsed.json"
    run(python, PROGRAMS / "parse_commands.py", output, input=json.dumps(lines), env=variables)
    theirs = json.loads(output.read_text())
    for spellings, count in theirs["flags"]:
        names = {long_name(flag).removeprefix("no-") for flag in spellings}
        assert [VALUE_COUNTS[name] for name in names] == [{0: 0, "+": None}.get(count, 1)], (
            spellings
        )
    ours_for, theirs_for = defaultdict(set), defaultdict(set)
    accepted = [pair for pair in zip(lines, theirs["readings"], strict=True) if pair[1]]
    for words, reading in accepted:
        command = parse_serve_command(["vllm", "serve", *words])
        assert repr(command.model) == reading["model"], words
        assert {name.replace("-", "_") for name in command.options} <= reading.keys(), words
        ours = json.dumps([command.model, command.options], sort_keys=True)
        ours_for[str(reading)].add(ours)
        theirs_for[ours].add(str(reading))
    assert [found for found in ours_for.values() if len(found) > 1] == []
    assert [ours for ours, found in theirs_for.items() if len(found) > 1] == []
    assert len(accepted) > 3 * len(ours_for) > 100
