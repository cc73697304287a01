"""hack/gpu-check: for each case a prewarm that an eager start confirms, then hits; a benchmark."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from devkit.bench import cold_start
from devkit.gpu import kit, nullgpu
from devkit.gpu.nullgpu import Environment
from devkit.local import ROOT, CheckError, run
from devkit.models import completion, twin_of, zoo_models
from devkit.models.zoo import CUDA
from devkit.script import run_script, step
from devkit.starts import Starter, prewarm_or_fail

_MAIN, _TWINS, _BENCH = "qwen3", ("bias", "scale", "tag"), "bench"
_CASES = [_MAIN, "llama", *_TWINS, _BENCH]
_PROGRAMS = {
    "warmstart": "import warmstart_agent.__main__",
    "vllm": "from vllm.entrypoints.cli.main import main\nif __name__ == '__main__': main()",
}


def _check(case: str, scratch: Path) -> str:
    name, variables = "llama" if case in _TWINS else case, {}
    model = zoo_models([name], scratch, CUDA)[name]
    if case in _TWINS:
        model = twin_of(model, scratch / case, case)
        variables = {
            "PYTHONPATH": f"{ROOT / 'tests/cases/models/twins'}:{os.environ['PYTHONPATH']}"
        }
    starter, cache = Starter(scratch, model, (), variables), scratch / "cache"
    prewarm_or_fail(starter, cache, "--compare-eager=always")
    (manifest,) = (json.loads(path.read_text()) for path in cache.rglob("manifest.json"))
    if "eager" not in manifest["checks"]:
        raise CheckError("the prewarm could not compare with an eager start")
    prompt, tokens = manifest["answers"]["prompt"], manifest["answers"]["tokens"]
    times = []
    for mode in ("auto", "off", "safe") if case == _MAIN else ("auto",):
        agent = ["run", f"--cache={cache}", f"--preload={mode}"]
        with starter.serving(agent, publish=False) as (start, server):
            answer = server.request("/v1/completions", completion(prompt, len(tokens)))
        if start.report["outcome"] != "hit":
            raise CheckError(f"expected a hit, got {start.report['message']}")
        if (given := answer["choices"][0]["token_ids"]) != tokens:
            raise CheckError(f"the hit answered {given}, and the prewarm {tokens}")
        early = ", unused" if "did not start early" in start.report["message"] else ""
        times.append(f"{start.seconds:.1f} s (preload {mode}{early})")
    return f"agrees with an eager start; a hit in {', '.join(times)}"


def _benchmark(scratch: Path) -> str:
    (model,) = zoo_models(["qwen3-0.6b"], scratch, CUDA).values()
    return cold_start.tables(cold_start.measure(model, {}, cold_start.ON_A_GPU, 1, scratch))


def _provide_programs(scratch: Path) -> None:
    """This checkout's agent and, if need be, the kit's vLLM. Nothing is installed."""
    if not find_spec("vllm"):
        if not kit.KIT.exists():
            raise CheckError("this Python has no vLLM: name another in PYTHON, or bring the kit")
        step("unpacking the kit")
        kit.unpack(scratch / "kit")
        os.environ["PYTHONPATH"] += f":{scratch / 'kit'}"
        os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
    (programs := scratch / "bin").mkdir()
    for name, code in _PROGRAMS.items():
        (programs / name).write_text(f"#!{sys.executable}\n{code}\n")
        (programs / name).chmod(0o755)
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"


def _check_all(cases: list[str], scratch: Path) -> None:
    if not shutil.which("nvidia-smi"):
        raise CheckError("this needs an NVIDIA GPU; without one, try --rehearse")
    gpu = run("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    _provide_programs(scratch)
    results, measured = {}, ""
    for case in cases:
        step(case)
        (scratch / case).mkdir()
        try:
            if case == _BENCH:
                measured = _benchmark(scratch / case)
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


def _pack(_: Path) -> None:
    step("packing the kit, which takes a few minutes")
    kit.pack()
    print(f"{kit.KIT.relative_to(ROOT)}: {kit.KIT.stat().st_size / 2**20:.1f} MiB")


def _rehearse(cases: list[str], scratch: Path) -> None:
    if not kit.KIT.exists():
        _pack(scratch)
    bare = Environment.named("bare")
    nullgpu.install(bare, Environment.named("0.32").site)  # with the functions that the kit calls
    variables = os.environ | bare.variables | {"PYTHON": str(bare.python)}
    options = [f"--case={case}" for case in cases]
    if subprocess.call([ROOT / "hack/gpu-check", *options], env=variables):
        raise CheckError("the rehearsal did not pass")
    print("That was the null GPU. It runs no kernel, so all answers agree.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/gpu-check", description="Check Warmstart on a GPU.")
    parser.add_argument("--case", action="append", choices=_CASES, help="default: all")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--pack", action="store_true", help="make the kit, for a machine with no vLLM")
    way.add_argument("--rehearse", action="store_true", help="try the kit on the null GPU")
    given = parser.parse_args()
    chosen = list(dict.fromkeys(given.case or _CASES))
    check = partial(_rehearse if given.rehearse else _check_all, chosen)
    run_script(_pack if given.pack else check)
