"""hack/bench --volume: what reading ahead saves when the weights are on a volume."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from devkit.bench.machine import drop_page_cache, slow_disk
from devkit.hub import Hub
from devkit.local import run
from devkit.models import Model
from devkit.script import spread, step
from devkit.starts import Starter, check_hit

_NAME = "bench/model"


@contextmanager
def _slow_copy(source: Path, scratch: Path) -> Iterator[Path]:
    """On a loop device of its own, so that the image is read at full speed."""
    size = sum(file.stat().st_size for file in source.iterdir())
    (folder := scratch / "volume").mkdir()
    run("mkfs.ext4", "-q", "-d", source, scratch / "image", f"{2 * size >> 20}M")
    with ExitStack() as undo:
        run("mount", "-o", "loop,ro", scratch / "image", folder)
        undo.callback(run, "umount", folder)
        with slow_disk(folder):
            yield folder


def volume_table(model: Model, variables: dict[str, str], rounds: int, scratch: Path) -> str:
    with _slow_copy(model.folder, scratch) as folder, Hub() as hub:
        # Under a redirect the agent does not know the folder, and so cannot read it ahead.
        (redirect := scratch / "redirect.json").write_text(json.dumps({_NAME: str(folder)}))
        hub.publish(_NAME, model.folder)  # vLLM reads the config before it follows a redirect
        at_the_hub = {"HF_ENDPOINT": hub.url, "HF_HOME": str(scratch / "hub")}
        redirected = variables | at_the_hub | {"VLLM_MODEL_REDIRECT_PATH": str(redirect)}
        starters = {
            "read ahead": Starter(scratch, replace(model, name=str(folder)), (), variables),
            "not read ahead": Starter(scratch, replace(model, name=_NAME), (), redirected),
        }
        step("filling the cache")
        cold, _ = (starter.run(scratch / "cache", publish=True) for starter in starters.values())
        seconds: dict[str, list[float]] = {name: [] for name in starters}
        for number in range(1, rounds + 1):
            for name, starter in starters.items():
                drop_page_cache()
                check_hit(start := starter.run(scratch / "cache"), cold)
                seconds[name].append(start.seconds)
                step(f"round {number}: {name}, {start.seconds:.1f} s")
    lines = ["| A hit, to the first answer | Seconds | Over read ahead |", "|---|---|---|"]
    for name, found in seconds.items():
        ratios = [a / b for a, b in zip(found, seconds["read ahead"], strict=True)]
        lines.append(f"| {name} | {spread(found)} | {spread(ratios, 2)} |")
    return "\n".join(lines)
