"""Weights from the cache: a start (hack/bench --weights), and the fetch (hack/bench-service)."""

import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from devkit.bench.link import Link
from devkit.bench.machine import drop_page_cache
from devkit.hub import Hub
from devkit.local import CheckError, run
from devkit.models import Model
from devkit.script import spread, step
from devkit.servers import BUCKET, CacheService, Minio
from devkit.starts import Start, Starter, check_hit

_NAME = "bench/model"
_RATE = 100e6
_LOCAL, _BUCKET, _SLOW_BUCKET = "a hit, on the disk", "a hit, from MinIO", "a hit, at 100 MB/s"
_STOCK, _SLOW_STOCK = "stock, from a hub", "stock, at 100 MB/s"
_HUB_DOWN, _HUB_SILENT = "a hit, from MinIO, the hub down", "a hit, from MinIO, the hub silent"
_RATIOS = (
    *((row, _LOCAL) for row in (_BUCKET, _HUB_DOWN, _HUB_SILENT)),
    (_STOCK, _BUCKET),
    (_SLOW_STOCK, _SLOW_BUCKET),
)
_MEGABYTES = (400, 4000)


def starts_table(model: Model, variables: dict[str, str], rounds: int, scratch: Path) -> str:
    slow = partial(Link, bytes_a_second=_RATE)
    with (
        Hub() as hub,
        Hub() as refusing,
        socket.create_server(("127.0.0.1", 0)) as silent,
        Minio(scratch / "s3") as minio,
        CacheService(scratch, minio) as service,
        slow(hub.port).running() as slow_hub,
        slow(minio.port).running() as slow_minio,
        CacheService(scratch, slow_minio) as slow_service,
    ):
        hub.publish(_NAME, model.folder)
        _push(hub, service)
        refusing.status = 503
        silent_url = f"http://127.0.0.1:{silent.getsockname()[1]}"

        def starter(name: str = _NAME, endpoint: str = hub.url) -> Starter:
            own = {"HF_HOME": tempfile.mkdtemp(dir=scratch), "HF_ENDPOINT": endpoint}
            return Starter(scratch, replace(model, name=name), (), variables | own)

        def from_the_cache(url: str, endpoint: str = hub.url) -> Start:
            start = starter(endpoint=endpoint).run(url, "--weights=cache", publish=True)
            if start.report["weights"][0]["bytes_from"].keys() != {"cache"}:
                raise CheckError(f"the weights did not come from the cache: {start.report}")
            return start

        rows: dict[str, Callable[[], Start]] = {
            _LOCAL: lambda: starter(str(model.folder)).run(service.url, publish=True),
            _BUCKET: lambda: from_the_cache(service.url),
            _HUB_DOWN: lambda: from_the_cache(service.url, refusing.url),
            _HUB_SILENT: lambda: from_the_cache(service.url, silent_url),
            _SLOW_BUCKET: lambda: from_the_cache(slow_service.url),
            _STOCK: lambda: starter().stock(scratch / "kept"),
            _SLOW_STOCK: lambda: starter(endpoint=slow_hub.url).stock(scratch / "kept"),
        }
        step("filling the cache and stock's compile caches")
        # Stock runs twice, as its second start on a disk is still slower than its later ones.
        cold, *_ = (rows[name]() for name in (_STOCK, _LOCAL, _BUCKET, _STOCK))
        seconds: dict[str, list[float]] = {name: [] for name in rows}
        for number in range(1, rounds + 1):
            for name, row in rows.items():
                drop_page_cache()
                seconds[name].append((start := row()).seconds)
                step(f"round {number}: {name}, {start.seconds:.1f} s")
                if start.report:
                    check_hit(start, cold)
                    shutil.rmtree(start.disk)
    lines = [f"| {name} (s) | {spread(values)} |" for name, values in seconds.items()]
    for one, other in _RATIOS:
        ratios = [a / b for a, b in zip(seconds[one], seconds[other], strict=True)]
        lines.append(f"| {one}, over {other} | {spread(ratios, 2)} |")
    return "\n".join(["| To the first answer | Median (range) |", "|---|---|", *lines])


def _push(hub: Hub, service: CacheService) -> None:
    variables = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
    run("warmstart", "weights", "push", _NAME, f"--cache={service.url}", env=variables)


def fetching(rounds: int, scratch: Path) -> dict[str, str]:
    rows: dict[str, str] = {}
    target = scratch / "target"
    with Hub() as hub, Minio(scratch / "s3") as minio, CacheService(scratch, minio) as service:

        def afresh() -> None:
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir()
            drop_page_cache()

        for megabytes in _MEGABYTES:
            source = _random_shard(scratch / str(megabytes), megabytes)
            hub.publish(_NAME, source.parent)
            _push(hub, service)
            minio.client.upload_file(str(source), BUCKET, "whole")
            theirs, ours, peaks = [], [], []
            for _ in range(rounds):
                afresh()
                began = time.monotonic()
                minio.client.download_file(BUCKET, "whole", str(target / "whole"))
                theirs.append(megabytes / (time.monotonic() - began))
                afresh()
                said = run(
                    sys.executable, "-m", "devkit.bench.fetch_alone", service.url, _NAME, target
                )
                ours.append(megabytes / float(said.split()[0]))
                peaks.append(float(said.split()[1]))
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            rows |= {
                f"{megabytes} MB: boto3, unverified (MB/s)": spread(theirs, 0),
                f"{megabytes} MB: the agent, verified (MB/s)": spread(ours, 0),
                f"{megabytes} MB: ratio": spread(ratios, 2),
                f"{megabytes} MB: the agent's peak (MiB)": spread(peaks, 0),
            }
    return rows


def _random_shard(folder: Path, megabytes: int) -> Path:
    folder.mkdir()
    with (path := folder / "model.safetensors").open("wb") as file:
        file.write((2).to_bytes(8, "little") + b"{}")
        file.writelines(os.urandom(10**6) for _ in range(megabytes))
    return path
