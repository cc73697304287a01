"""hack/demo."""

import argparse
from functools import partial
from pathlib import Path

from devkit.demo import on_cluster
from devkit.models import SMOLLM2, TINY, fetch_model
from devkit.script import run_script, step
from devkit.starts import Starter, check_hit, prewarm_or_fail


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "hack/demo",
        description="Show a cold start, a prewarm and a warm start.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--model", default=SMOLLM2, help=f"a hub id, a folder, or {TINY} (default: %(default)s)"
    )
    parser.add_argument(
        "--cluster", action="store_true", help="do it in Kubernetes, with Helm, S3 and Redis"
    )
    parser.add_argument(
        "--brief", action="store_true", help="with --cluster, leave out the labelled workload"
    )
    own = parser.add_argument_group("with --cluster, to use a cluster of yours with two nodes")
    own.add_argument("--kubeconfig", type=Path, metavar="FILE", help="the cluster")
    own.add_argument(
        "--load",
        metavar="COMMAND",
        help="puts an image archive, whose path is appended, on every node: "
        "for kind, 'kind load image-archive'",
    )
    options = parser.parse_args()
    if bool(options.kubeconfig) != bool(options.load) or (options.load and not options.cluster):
        parser.error("--kubeconfig and --load go together, and with --cluster")
    return options


def _on_this_machine(model_name: str, scratch: Path) -> None:
    model = fetch_model(model_name, scratch)
    starter, cache = Starter(scratch, model), scratch / "cache"
    step(f"1/3 stock vLLM on an empty disk, with {model_name} (a few minutes)")
    cold = starter.stock()
    print(f"    first answer after {cold.seconds:.1f} s")
    step("2/3 warmstart prewarm: compile, verify and publish (a few minutes)")
    prewarm_or_fail(starter, cache)
    step("3/3 warmstart run on an empty disk")
    warm = starter.run(cache)
    print(f"""
cold start  {cold.seconds:6.1f} s
warm start  {warm.seconds:6.1f} s, {cold.seconds / warm.seconds:.1f} times as fast
outcome     {warm.report["outcome"]}, {warm.report["message"]}
answer      {model.request["prompt"]!r} -> {warm.text or warm.tokens!r}""")
    check_hit(warm, cold)
    print("            the same tokens as the cold start's")


if __name__ == "__main__":
    chosen = _options()
    if chosen.cluster:
        given = (chosen.model, chosen.kubeconfig, chosen.load, chosen.brief)
        run_script(partial(on_cluster.demonstrate, *given))
    run_script(partial(_on_this_machine, chosen.model))
