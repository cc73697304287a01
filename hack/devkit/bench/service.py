"""hack/bench-service. docs/benchmarks.md has its method and its figures."""

import argparse
import hashlib
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from devkit.bench.fleet import fleet_rows
from devkit.bench.large_entry import NAMESPACE, publish_random
from devkit.bench.restore import many_blobs, many_files
from devkit.bench.weights import fetching
from devkit.local import CheckError, peak_mebibytes, run
from devkit.script import run_script, spread, step
from devkit.servers import BUCKET, CacheService, Minio, Redis
from warmstart_core.formats import layout
from warmstart_core.formats.archive import copy_verified
from warmstart_core.formats.manifest import Blob, Manifest
from warmstart_core.store import Store
from warmstart_core.store.address import locate, open_store
from warmstart_core.util.errors import CacheError
from warmstart_core.util.files import Readable, read_text
from warmstart_server.security.signing import Keyring

_CLIENTS, _CROWD_MEGABYTES = 200, 50
_FEW, _MANY, _LOOKUPS = 100, 100_000, 100

Rows = dict[str, str]


def _store(service: CacheService) -> Store:
    return open_store(locate(service.url, None, service.tls.ca if service.tls else None), NAMESPACE)


def _crowd(blob: Blob, open_blob: Callable[[], AbstractContextManager[Readable]]) -> float:
    """Megabytes a second. Any client's error ends the benchmark."""
    together = threading.Barrier(_CLIENTS)

    def fetch(_: int) -> None:
        together.wait()
        with open_blob() as content:
            copy_verified(blob, content, None)

    began = time.monotonic()
    with ThreadPoolExecutor(_CLIENTS) as clients:
        list(clients.map(fetch, range(_CLIENTS)))
    return _CLIENTS * blob.size / 1e6 / (time.monotonic() - began)


def _crowd_round(minio: Minio, service: CacheService, scratch: Path) -> tuple[float, float]:
    store = _store(service)
    entry = publish_random(
        store, _CROWD_MEGABYTES, scratch
    )  # new, so the service has no copy of it yet
    (blob,) = entry.blobs
    key = "some/prefix/" + layout.in_entry(NAMESPACE, entry.id, layout.blob(blob.sha256))
    return (
        _crowd(blob, lambda: closing(minio.client.get_object(Bucket=BUCKET, Key=key)["Body"])),
        _crowd(blob, lambda: store.open_blob(store.lookup(entry.launch_key).id, blob.sha256)),
    )


def _crowds(rounds: int, scratch: Path) -> Rows:
    rows: Rows = {}
    for name, tls in (("HTTP", False), ("TLS", True)):
        with (
            Minio(scratch / name / "s3", tls) as minio,
            Redis(scratch / name / "redis") as redis,
            CacheService(scratch / name, minio, redis, tls=tls) as service,
        ):
            pairs = [_crowd_round(minio, service, scratch) for _ in range(rounds)]
            rows |= {
                f"{name}: boto3 from MinIO (MB/s)": spread([direct for direct, _ in pairs], 0),
                f"{name}: through the service (MB/s)": spread([ours for _, ours in pairs], 0),
                f"{name}: ratio": spread([ours / direct for direct, ours in pairs], 2),
                f"{name}: the service's peak (MiB)": f"{peak_mebibytes(service.process.pid):.0f}",
            }
    return rows


def _fill(folder: Path, count: int, keyring: Keyring) -> list[str]:
    """As a service would, but without waiting for the disk."""
    sample, keys = Manifest("", NAMESPACE, "", {}, "", [], [], [], {}, ""), []
    for number in range(count):
        key = hashlib.sha256(b"%d" % number).hexdigest()
        entry = replace(sample, id=key[:32], launch_key=key)
        for name, data in {
            layout.in_entry(NAMESPACE, entry.id, layout.MANIFEST): entry.encode(),
            layout.in_entry(NAMESPACE, entry.id, layout.MANIFEST_SIGNATURE): keyring.sign(entry),
            layout.pointer(NAMESPACE, key): entry.id.encode(),
        }.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        keys.append(key)
    return keys


def _crowd_index(redis: Redis, count: int) -> None:
    """Leaves it with that many keys of other entries."""
    others = "for i = 1, ARGV[1] do redis.call('set', i, string.rep('m', 400), 'ex', 300) end"
    client = redis.client()
    client.flushall()
    client.eval(others, 0, count)


def _milliseconds(store: Store, keys: list[str]) -> float:
    times = []
    for key in keys:
        began = time.perf_counter()
        store.lookup(key)
        times.append(time.perf_counter() - began)
        time.sleep(0.01)  # the service notes the use meanwhile
    return 1000 * median(times)


def _lookups(rounds: int, scratch: Path) -> Rows:
    with ExitStack() as stack:
        sides = []
        for count in (_FEW, _MANY):
            home, keyring = scratch / str(count), Keyring()
            redis = stack.enter_context(Redis(home / "redis"))
            service = stack.enter_context(CacheService(home, None, redis, "--gc-interval=0"))
            keyring.load(read_text(home / "warmstart/signing-keys"))
            sides.append((_store(service), redis, _fill(service.store_folder, count, keyring)))
        os.sync()
        times: dict[str, list[float]] = {"the store": [], "Redis": []}
        for number in range(rounds):
            for store, redis, keys in sides:
                chosen = random.Random(number).sample(keys, _LOOKUPS)
                _crowd_index(redis, len(keys) - _LOOKUPS)
                for taken in times.values():  # the first look-up of a key puts it in Redis
                    taken.append(_milliseconds(store, chosen))
    rows: Rows = {}
    for source, taken in times.items():
        few, many = taken[::2], taken[1::2]
        rows |= {
            f"From {source}, among {_FEW} (ms)": spread(few, 2),
            f"From {source}, among {_MANY:,} (ms)": spread(many, 2),
            f"From {source}: ratio": spread([b / a for a, b in zip(few, many, strict=True)], 2),
        }
    return rows


def _large(rounds: int, scratch: Path) -> Rows:
    with Minio(scratch / "s3") as minio, CacheService(scratch, minio) as service:
        agent = float(
            run(sys.executable, "-mdevkit.bench.large_entry", service.url, "2000", scratch)
        )
        return {
            "2 GB: the agent's peak (MiB)": f"{agent:.0f}",
            "2 GB: the service's peak (MiB)": f"{peak_mebibytes(service.process.pid):.0f}",
        }


_PARTS = {
    "crowd": _crowds,
    "lookups": _lookups,
    "large": _large,
    "blobs": many_blobs,
    "files": many_files,
    "weights": fetching,
    "fleet": fleet_rows,
}


def _measure(parts: list[str], rounds: int, scratch: Path) -> None:
    rows: Rows = {}
    for part in parts:
        step(part)
        try:
            rows |= _PARTS[part](rounds, scratch / part)
        except CacheError as error:
            raise CheckError(f"{part}: {error}") from None
    print("\n| | Median (range) |\n|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/bench-service", description="Measure the service.")
    parser.add_argument("--only", choices=list(_PARTS), help="by default, all")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    run_script(partial(_measure, [options.only] if options.only else list(_PARTS), options.rounds))
