"""hack/gpu-check: a prewarm and hits for each case, against eager tokens; then the benchmark."""

import argparse
import os
import shutil
import sys
from functools import partial
from pathlib import Path

from devkit import bench
from devkit.local import ROOT, CheckError, run
from devkit.models import SMOLLM2, TINY, fetch_model, twin_of
from devkit.script import run_script, step
from devkit.starts import Starter, check_hit, prewarm_or_fail

_MAIN, _BENCH = "main", "bench"
_CASES = [_MAIN, "bias", "scale", "tag", _BENCH]


def _check(case: str, scratch: Path) -> str:
    scratch.mkdir()
    model = fetch_model(SMOLLM2 if case == _MAIN else TINY, scratch)
    variables = {}
    if case != _MAIN:
        model = twin_of(model, scratch / case, case)
        variables = {"PYTHONPATH": f"{ROOT / 'tests/cases/twins'}:{os.environ['PYTHONPATH']}"}
    eager = Starter(scratch, model, ["--enforce-eager"], variables).stock()
    starter = Starter(scratch, model, (), variables)
    prewarm_or_fail(starter, scratch / "cache")
    times = []
    for mode in ("auto", "off", "full") if case == _MAIN else ("auto",):
        warm = starter.run(scratch / "cache", f"--preload={mode}")
        check_hit(warm, eager)
        early = "" if "did not start early" not in warm.report["message"] else ", unused"
        times.append(f"{warm.seconds:.1f} s (preload {mode}{early})")
    return f"the eager start's tokens, from a hit in {', '.join(times)}"


def _check_all(cases: list[str], scratch: Path) -> None:
    if not shutil.which("nvidia-smi") or not shutil.which("vllm"):
        raise CheckError("this needs an NVIDIA GPU, and PYTHON must be one with vLLM installed")
    gpu = run("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    command = scratch / "warmstart"  # this checkout's agent, without installing it
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m warmstart_agent "$@"\n')
    command.chmod(0o755)
    os.environ["PATH"] = f"{scratch}:{os.environ['PATH']}"
    results, measured = {}, ""
    for case in cases:
        step(case)
        try:
            if case == _BENCH:
                measured = bench.tables(bench.measure(SMOLLM2, False, 1, scratch))
            else:
                results[case] = _check(case, scratch / case)
        except CheckError as error:
            print(error)
            results[case] = "failed; see above"
    print(f"\n{gpu.splitlines()[0]}\n\n| Case | Result |\n|---|---|")
    for case, result in results.items():
        print(f"| {case} | {result} |")
    print(f"\n{measured}")
    if any(result.startswith("failed") for result in results.values()):
        raise CheckError("a check did not pass")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/gpu-check", description="Check Warmstart on a GPU.")
    parser.add_argument("--case", action="append", choices=_CASES, help="default: all")
    run_script(partial(_check_all, list(dict.fromkeys(parser.parse_args().case or _CASES))))
