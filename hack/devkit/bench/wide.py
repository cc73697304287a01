"""hack/bench --wide: a hit by each way in and for each kind of model, beside stock's best."""

import functools
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from devkit.gpu.nullgpu import Environment
from devkit.local import CheckError
from devkit.models import Model, zoo_models
from devkit.models.zoo import CUDA
from devkit.renamed import NEEDED_FOR_SIGNATURES, with_renamed
from devkit.script import spread, step
from devkit.starts import FORKING, Starter
from warmstart_agent.engine.entry_points import INJECT_VARIABLE
from warmstart_agent.workspace import booted

_DENSE = "qwen3"
_MODELS = {"a MoE": "qwen3-moe-fp8", "a vision model": "qwen2.5-vl", "not compiled": "qwen3.5"}
_IN_A_SHELL = ("sh", "-c", 'vllm serve "$@"', "-")
_PROGRAM = """import sys, time, vllm
engine = vllm.LLM(sys.argv[1], gpu_memory_utilization=0.1, max_model_len=512, max_num_seqs=8)
engine.generate("A question", vllm.SamplingParams(temperature=0, max_tokens=8))
print("answered at", time.time())"""

Timed = Callable[[], float]


def wide_table(
    environment: Environment, variables: dict[str, str], only: str, rounds: int, scratch: Path
) -> str:
    models = zoo_models([_DENSE, *_MODELS.values()], scratch, CUDA)
    dense, cache = models[_DENSE], scratch / "cache"

    @functools.cache
    def ways(model: Model, *arguments: str, **more: str) -> tuple[Timed, Timed]:
        ours = Starter(scratch, model, arguments, variables | more)
        stock = Starter(scratch, model, arguments, variables | more | FORKING)
        step(f"filling the cache and stock's disk: {model.folder.name} {' '.join(arguments)}")
        ours.run(cache, publish=True)
        stock.stock(kept := Path(mkdtemp(dir=scratch)))
        return lambda: stock.stock(kept).seconds, lambda: _hit(ours, cache)

    in_a_shell = Starter(scratch, dense, (), variables, _IN_A_SHELL)
    future = with_renamed(str(environment.python), scratch / "renamed", *NEEDED_FOR_SIGNATURES)
    rows: dict[str, Callable[[], tuple[Timed, Timed]]] = {
        "`warmstart run`": lambda: ways(dense),
        "a labelled pod": lambda: (ways(dense)[0], lambda: _labelled(dense, variables, cache)),
        "a shell": lambda: (ways(dense)[0], lambda: _hit(in_a_shell, cache)),
        "`vllm.LLM`": lambda: _program(dense, variables, cache),
        "two ranks": lambda: ways(dense, "-tp=2", NULLGPU_COUNT="2"),
        **{name: functools.partial(ways, models[model]) for name, model in _MODELS.items()},
        "by content": lambda: ways(dense, PYTHONPATH=str(future)),
    }
    lines = ["| To the first answer | Stock's best (s) | A hit (s) | Ratio |", "|---|---|---|---|"]
    if not (wanted := [name for name in rows if only in name]):
        raise CheckError(f"no row has {only!r} in its name: {', '.join(rows)}")
    for name in wanted:
        theirs, ours = rows[name]()
        theirs()  # stock's second start on a disk is still slower than its later ones
        pairs = [(theirs(), ours()) for _ in range(rounds)]
        cells = (spread([pair[at] for pair in pairs]) for at in (0, 1))
        lines.append(f"| {name} | {' | '.join(cells)} | {spread([a / b for a, b in pairs], 2)} |")
        step(lines[-1])
    return "\n".join(lines)


def _hit(starter: Starter, cache: Path) -> float:
    start = starter.run(cache)
    _check(start.log)
    return start.seconds


def _check(log: str) -> None:
    if "warmstart: hit" not in log:
        raise CheckError(f"expected a hit:\n{log[-4000:]}")


def _labelled(model: Model, variables: dict[str, str], cache: Path) -> float:
    """As the webhook leaves a pod: the command is untouched, and Python loads the agent."""
    injected = {INJECT_VARIABLE: "run", "WARMSTART_CACHE": str(cache), **booted({})}
    starter = Starter(cache.parent, model, (), variables | injected)
    with starter.serving(None, publish=False) as (start, _):
        time.sleep(1)  # the agent's line follows the first answer
        _check((start.disk / "log").read_text())
    return start.seconds


def _program(model: Model, variables: dict[str, str], cache: Path) -> tuple[Timed, Timed]:
    """It forks its engine by default, so a kept disk is all that stock vLLM can ask for."""

    def timed(home: str, *agent: str) -> tuple[float, str]:
        places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), home)
        began, command = time.time(), [*agent, "python", "-c", _PROGRAM, model.name]
        done = subprocess.run(
            command, env=os.environ | variables | places, capture_output=True, text=True
        )
        if done.returncode:
            raise CheckError(f"the program failed:\n{done.stderr[-4000:]}")
        return float(done.stdout.split("answered at ")[1].split()[0]) - began, done.stderr

    def ours() -> tuple[float, str]:
        return timed(mkdtemp(dir=cache.parent), "warmstart", "run", f"--cache={cache}", "--")

    def hit() -> float:
        seconds, log = ours()
        _check(log)
        return seconds

    step("filling the cache and stock's disk: a program")
    ours()
    timed(kept := mkdtemp(dir=cache.parent))
    return lambda: timed(kept)[0], hit
