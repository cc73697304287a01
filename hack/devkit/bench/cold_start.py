"""hack/bench. docs/benchmarks.md has its method and its figures."""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from devkit.bench.chart import svg_chart, text_chart
from devkit.bench.first_requests import first_requests_table
from devkit.bench.machine import can_slow_disks, drop_page_cache, one_core, slow_disk
from devkit.bench.outage import outage_table
from devkit.bench.throughput import throughput_table
from devkit.bench.wide import wide_table
from devkit.gpu.nullgpu import Environment
from devkit.local import ROOT, CheckError, missing_programs, run
from devkit.models import SMOLLM2, Model, fetch_model, zoo_models
from devkit.models.zoo import CUDA, FULL_SIZE
from devkit.renamed import NEEDED_FOR_SIGNATURES, with_renamed
from devkit.script import run_script, spread, step
from devkit.starts import FORKING, Start, Starter, check_hit
from warmstart_agent.engine.shortcuts import SKIPPED_VARIABLE, Shortcut
from warmstart_agent.key.hardware import cpu

STOCK, KEPT, BEST = "stock, empty disk", "stock, kept disk", "stock, kept disk, best setting"
EAGER, FLOOR = "--enforce-eager", "the floor"
HIT, REMOTE_HIT, MISS = "a hit from a folder", "a hit from S3", "a miss"
BY_CONTENT, FORKED = "a hit by content", "stock, kept disk, forked"
_COLD_KEPT, _COLD_HIT = "a new node: stock, kept disk", "a new node: a hit"
_ONE_CORE_FORKED, _ONE_CORE_HIT = "one core: stock, kept disk, forked", "one core: a hit"
_ORDER = (STOCK, MISS, KEPT, BEST, EAGER, REMOTE_HIT, HIT, FLOOR)
ON_A_GPU = (STOCK, KEPT, FORKED, EAGER, HIT, FLOOR)
_ON_THE_NULL_GPU = (
    *(STOCK, KEPT, FORKED, BY_CONTENT, HIT, FLOOR, _ONE_CORE_FORKED, _ONE_CORE_HIT),
    *((_COLD_KEPT, _COLD_HIT) if can_slow_disks() else ()),
)
_PRELOADS = {f"a hit, --preload={mode}": f"--preload={mode}" for mode in ("off", "safe")}
_WITHOUT = {f"a hit without {one}": {SKIPPED_VARIABLE: str(one)} for one in Shortcut}
_PARTS = (HIT, *_PRELOADS, *_WITHOUT)
_OWN_HIT = {
    **dict.fromkeys((_COLD_KEPT, _COLD_HIT), _COLD_HIT),
    **dict.fromkeys((_ONE_CORE_FORKED, _ONE_CORE_HIT), _ONE_CORE_HIT),
}

_STAGING = {"NULLGPU_STAGE": "1"}  # or the host's page faults would stand for the device's memory
_BEST_SETTING = {"VLLM_USE_AOT_COMPILE": "0"}
_FLOOR = """import pathlib, sys
import vllm.entrypoints.cli.serve, vllm.v1.engine.core, vllm.v1.worker.gpu_worker
from safetensors.torch import load_file
for path in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    [weights.clone() for weights in load_file(path).values()]
print(flush=True)
import os; os._exit(0)
"""

Results = dict[str, list[Start]]


class _Rows:
    """The first round's cold starts fill the kept disks and the caches."""

    def __init__(self, model: Model, variables: dict[str, str], scratch: Path) -> None:
        self._model, self._variables, self._scratch = model, variables, scratch
        self._starter = Starter(scratch, model, (), variables)
        self._folder, self._kept, self._misses = scratch / "cache-0", scratch / "kept", 0

    def steps(self, wanted: Sequence[str], service: str | None) -> dict[str, Callable[[], Start]]:
        starter = partial(Starter, self._scratch, self._model)
        best = starter((), self._variables | _BEST_SETTING)
        if BEST in wanted:
            step("filling the kept disk of the best setting")
            best.stock(self._scratch / "best")
        if MISS not in wanted:
            step("filling the cache")
            self._miss(service)
        if BY_CONTENT in wanted:
            step("filling the cache of a vLLM that has renamed a private name")
            python = shutil.which("python", path=self._variables["PATH"]) or sys.executable
            future = with_renamed(python, self._scratch / "renamed", *NEEDED_FOR_SIGNATURES)
            by_content = starter((), self._variables | {"PYTHONPATH": str(future)})
            by_content.run(self._scratch / "by-content", publish=True)
        hit = partial(self._starter.run, self._folder)
        kept = partial(self._starter.stock, self._kept)
        forked = partial(starter((), self._variables | FORKING).stock, self._kept)
        rows: dict[str, Callable[[], Start]] = {
            STOCK: lambda: self._starter.stock(None if self._kept.exists() else self._kept),
            MISS: lambda: self._miss(service),
            HIT: hit,
            **{name: partial(hit, option) for name, option in _PRELOADS.items()},
            BY_CONTENT: lambda: by_content.run(self._scratch / "by-content"),
            REMOTE_HIT: lambda: self._starter.run(str(service)),
            **{
                name: partial(starter((), self._variables | skipping).run, self._folder)
                for name, skipping in _WITHOUT.items()
            },
            KEPT: kept,
            FORKED: forked,
            _ONE_CORE_FORKED: one_core()(forked),
            _ONE_CORE_HIT: one_core()(hit),
            _COLD_KEPT: partial(self._on_a_new_node, kept),
            _COLD_HIT: partial(self._on_a_new_node, hit),
            BEST: lambda: best.stock(self._scratch / "best"),
            EAGER: starter(["--enforce-eager"], self._variables).stock,
            FLOOR: self._floor,
        }
        return {
            name: row
            for name, row in rows.items()
            if name in wanted and (service or name != REMOTE_HIT)
        }

    def _miss(self, service: str | None) -> Start:
        start = self._starter.run(self._scratch / f"cache-{self._misses}", publish=True)
        if not self._misses:
            self.first_miss = start
        if service and not self._misses:
            run("warmstart", "cache", "export", self._scratch / "e.tar", f"--cache={self._folder}")
            run("warmstart", "cache", "import", self._scratch / "e.tar", f"--cache={service}")
        self._misses += 1
        return start

    def _on_a_new_node(self, start: Callable[[], Start]) -> Start:
        """Only the image is slow to read: `--volume` measures the weights."""
        drop_page_cache()
        self.read_weights()
        with slow_disk(Path(self._variables["CUDA_HOME"])):
            return start()

    def read_weights(self) -> None:
        for weights in self._model.folder.glob("*.safetensors"):
            weights.read_bytes()

    def _floor(self) -> Start:
        began = time.monotonic()
        python = shutil.which("python", path=self._variables.get("PATH", "")) or sys.executable
        run(python, "-c", _FLOOR, self._model.folder, env=os.environ | self._variables)
        return Start(time.monotonic() - began, [], "", {}, "", self._scratch)


def _service(stack: ExitStack, scratch: Path) -> str | None:
    if problem := missing_programs("minio", "redis-server"):
        step(f"leaving out {REMOTE_HIT}: {problem}")
        return None
    from devkit.servers import CacheService, Minio, Redis  # a GPU's machine may lack their clients

    minio = stack.enter_context(Minio(scratch / "s3"))
    redis = stack.enter_context(Redis(scratch / "redis"))
    return stack.enter_context(CacheService(scratch, minio, redis, "--blob-cache-size=0")).url


def _path(piecewise: bool) -> dict[str, str]:
    return {"PYTHONPATH": str(ROOT / "tests/cases/plugins/piecewise")} if piecewise else {}


def measure(
    model: Model, variables: dict[str, str], wanted: Sequence[str], rounds: int, scratch: Path
) -> Results:
    rows = _Rows(model, variables, scratch)
    results: Results = {}
    with ExitStack() as stack:
        steps = rows.steps(wanted, _service(stack, scratch) if REMOTE_HIT in wanted else None)
        for number in range(1, rounds + 1):
            for name, row in steps.items():
                rows.read_weights()  # a long start may have lost them from the page cache
                results.setdefault(name, []).append(start := row())
                step(f"round {number}: {name}, {start.seconds:.1f} s")
                if name in (REMOTE_HIT, BY_CONTENT, *_OWN_HIT.values(), *_PARTS):
                    check_hit(start, rows.first_miss)
                if name == MISS and start.report["outcome"] != "miss":
                    raise CheckError(f"expected a miss, got {start.report['outcome']}")
    return {name: results[name] for name in wanted if name in results}


def tables(results: Results) -> str:
    hits = results[HIT]
    lines = ["| To the first answer | Seconds | Over a hit | CPU (s) | MiB |", "|---" * 5 + "|"]
    for name, starts in results.items():
        pairs = zip(starts, results[_OWN_HIT.get(name, HIT)], strict=True)
        ratios = spread([start.seconds / hit.seconds for start, hit in pairs], 2)
        seconds, memory = [s.seconds for s in starts], median(s.mebibytes for s in starts)
        used = f"{median(s.cpu_seconds for s in starts):.1f} | {memory:.0f}" if memory else " | "
        lines.append(f"| {name} | {spread(seconds)} | {ratios} | {used} |")
    lines += ["", "| Of a hit | Seconds |", "|---|---|"]
    for phase in hits[0].report["phases"]:
        lines.append(f"| {phase} | {spread([hit.report['phases'][phase] for hit in hits])} |")
    shares = [100 * hit.report["phases"]["check"] / hit.seconds for hit in hits]
    return "\n".join([*lines, f"\nThe check, in percent of a hit: {spread(shares)}"])


def _report(options: argparse.Namespace, scratch: Path) -> None:
    if options.weights or options.volume:
        _report_on_weights(options, scratch)
        return
    if options.wide is not None:
        cuda = Environment.named("0.35")
        print(wide_table(cuda, cuda.variables | _STAGING, options.wide, options.rounds, scratch))
        return
    if not options.cuda:
        model = fetch_model(options.model or SMOLLM2, scratch)
        about = f"{options.model or SMOLLM2}{', piecewise' if options.piecewise else ''}"
        _report_on(model, _path(options.piecewise), about, options, scratch)
        return
    names = [options.model] if options.model else list(FULL_SIZE)
    variables = Environment.named("0.35").variables | _STAGING
    for name, model in zoo_models(names, scratch / "models", CUDA).items():
        (scratch / name).mkdir()
        about = f"{name} on the null GPU, which runs no kernel: the host's time only"
        _report_on(model, variables, about, options, scratch / name)


def _report_on_weights(options: argparse.Namespace, scratch: Path) -> None:
    from devkit.bench.volume import volume_table
    from devkit.bench.weights import starts_table  # a GPU's machine may lack the servers' clients
    from devkit.models.sharding import shard

    large = next(iter(FULL_SIZE))
    make_table, names = (
        (volume_table, [large]) if options.volume else (starts_table, [SMOLLM2, large])
    )
    for name in [options.model] if options.model else names:
        if name in FULL_SIZE:
            shard((model := zoo_models([name], scratch, CUDA)[name]).folder, 4)
        else:
            small = ("--gpu-memory-utilization=0.1",)
            model = replace(fetch_model(name, scratch), own_arguments=small)
        (own := scratch / f"for-{Path(name).name}").mkdir()
        table = make_table(
            model, Environment.named("0.35").variables | _STAGING, options.rounds, own
        )
        print(f"\n{name} on the null GPU, {options.rounds} interleaved rounds\n\n{table}\n")


def _report_on(
    model: Model, variables: dict[str, str], about: str, options: argparse.Namespace, scratch: Path
) -> None:
    if options.throughput:
        print(throughput_table(Starter(scratch, model, (), variables), scratch))
        return
    if options.outage:
        print(outage_table(Starter(scratch, model, (), variables), options.rounds))
        return
    wanted = _PARTS if options.parts else _ON_THE_NULL_GPU if options.cuda else _ORDER
    results = measure(model, variables, wanted, options.rounds, scratch)
    vectors = "AVX-512" if "avx512f" in cpu()["flags"] else "no AVX-512"
    print(f"\n{about}; {len(os.sched_getaffinity(0))} cores, {vectors}")
    print(f"Medians and ranges of {options.rounds} interleaved rounds\n\n{tables(results)}\n")
    if options.cuda and not options.parts:
        starter = Starter(scratch, model, (), variables)
        print(
            first_requests_table(starter, scratch / "kept", scratch / "cache-0", options.rounds),
            "\n",
        )
    medians = {name: median(s.seconds for s in starts) for name, starts in results.items()}
    print(text_chart(medians))
    if options.chart:
        options.chart.write_text(svg_chart(medians, highlighted=(HIT, REMOTE_HIT)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/bench", description="Measure the ways to start vLLM.")
    shapes = " or ".join(FULL_SIZE)
    parser.add_argument("--model", help=f"{SMOLLM2} (default) or tiny; with --cuda, {shapes}")
    path = parser.add_mutually_exclusive_group()
    path.add_argument("--cuda", action="store_true", help="vLLM's CUDA build, on the null GPU")
    path.add_argument("--piecewise", action="store_true", help="compile as on a GPU")
    path.add_argument("--weights", action="store_true", help="weights from the cache; needs root")
    path.add_argument("--volume", action="store_true", help="weights on a slow disk; needs root")
    path.add_argument(
        "--wide", nargs="?", const="", metavar="ROW", help="each way in, on the null GPU"
    )
    parser.add_argument("--parts", action="store_true", help="measure a hit without each shortcut")
    parser.add_argument("--throughput", action="store_true", help="measure serving, not starting")
    parser.add_argument("--outage", action="store_true", help="measure a service that is down")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the chart as SVG")
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if given.cuda and (given.throughput or given.model not in (None, *FULL_SIZE)):
        parser.error(f"--cuda measures only the start, of {shapes}")
    if given.chart and not given.chart.parent.is_dir():
        parser.error(f"there is no folder {given.chart.parent}")
    run_script(partial(_report, given))
