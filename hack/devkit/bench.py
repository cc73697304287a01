"""hack/bench. docs/benchmarks.md has its method and its figures."""

import argparse
import os
from functools import partial
from pathlib import Path

from devkit.models import SMOLLM2, fetch_model
from devkit.script import run_script, spread, step
from devkit.starts import Start, Starter, check_hit, prewarm_or_fail
from warmstart_agent.key.hardware import cpu
from warmstart_agent.workspace import Workspace


def _check_share(hit: Start) -> float:
    """The percentage of the start that went into checking graph signatures."""
    (slot,) = hit.disk.glob(".cache/warmstart/work/*/warmstart-0")
    checks = sum(float(graph["check_seconds"]) for graph in Workspace(slot).events("graph"))
    return 100 * checks / hit.seconds


def _measure(model_name: str, rounds: int, scratch: Path) -> None:
    starter, cache = Starter(scratch, fetch_model(model_name, scratch)), scratch / "cache"
    step("prewarming")
    prewarm_or_fail(starter, cache)
    pairs = []
    for number in range(1, rounds + 1):
        stock, hit = starter.stock(), starter.run(cache)
        check_hit(hit, stock)
        step(f"round {number}: stock {stock.seconds:.1f} s, hit {hit.seconds:.1f} s")
        pairs.append((stock, hit))
    vectors = "AVX-512" if "avx512f" in cpu()["flags"] else "no AVX-512"
    print(f"\n{model_name}, {len(os.sched_getaffinity(0))} cores, {vectors}, {rounds} rounds\n")
    rows = {
        "stock, empty disk (s)": spread([stock.seconds for stock, _ in pairs]),
        "hit, empty disk (s)": spread([hit.seconds for _, hit in pairs]),
        "times as fast": spread([stock.seconds / hit.seconds for stock, hit in pairs], 2),
        "signature check (% of the hit)": spread([_check_share(hit) for _, hit in pairs], 2),
    }
    for phase in pairs[0][1].report["phases"]:
        rows[f"the hit's {phase} (s)"] = spread([hit.report["phases"][phase] for _, hit in pairs])
    print("| To the first answer | Median (range) |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/bench", description="Measure a hit against stock vLLM.")
    parser.add_argument("--model", default=SMOLLM2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    run_script(partial(_measure, options.model, options.rounds))
