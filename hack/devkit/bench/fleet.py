"""hack/bench-service --only fleet: the work that once grew with the store, at two sizes."""

import asyncio
import hashlib
import io
import re
import time
import urllib.request
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import psutil

from devkit import fleet
from devkit.bench.large_entry import NAMESPACE, publish_random
from devkit.local import run, wait_for
from devkit.script import step
from devkit.servers import BUCKET, CacheService, Minio, Redis
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Blob, new_weights_id
from warmstart_core.store import SEARCH_SECONDS
from warmstart_core.store.address import locate, open_store
from warmstart_core.store.http import HttpClient
from warmstart_core.util.errors import CacheError
from warmstart_server.backends.kube import Kube
from warmstart_server.security.signing import Keyring, new_key
from warmstart_server.security.token_review import TokenReview

_REVIEW_SECONDS = 3.5
_KERNEL = Blob("triton", "late", hashlib.sha256(b"kernel").hexdigest(), 6, 6)


def fleet_rows(rounds: int, scratch: Path) -> dict[str, str]:
    """One round each, since filling the store takes most of the time."""
    usual, tenfold = (_measure(scale, scratch / str(scale)) for scale in (1, 10))
    return {name: f"{usual[name]}; at ten times the size, {tenfold[name]}" for name in usual}


def _measure(scale: int, scratch: Path) -> dict[str, str]:
    scratch.mkdir(parents=True)
    (keys := scratch / "keys").write_text(new_key())
    (keyring := Keyring()).load(keys.read_text())
    limits = ("--max-size=15Gi", "--weights-max-size=1Ti", f"--signing-keys={keys}")
    public = {"MINIO_PROMETHEUS_AUTH_TYPE": "public", "MINIO_SCANNER_SPEED": "slowest"}
    with Minio(scratch / "s3", variables=public) as minio, Redis(scratch / "redis") as redis:
        step(f"filling a store with {1000 * scale} entries")
        entries = (fleet.compiled("big", number) for number in range(1, 1000 * scale + 1))
        fleet.put_all(minio, (fleet.objects_of(entry, keyring) for entry in entries))
        model, more = fleet.weights("model", 840 * scale), new_weights_id()
        chunks = (
            layout.in_entry("model", more, layout.blob(fleet.sha(n))) for n in range(5660 * scale)
        )
        fleet.put_all(minio, [fleet.objects_of(model, keyring), dict.fromkeys(chunks, b"x")])
        holders = {f"{number:032x}": fleet.sha(number) for number in range(1, 50 * scale + 1)}
        fleet.put_all(minio, ({layout.claim("big", *pair): b""} for pair in holders.items()))
        began = time.monotonic()
        with CacheService(
            scratch, minio, redis, *limits, "--gc-interval=0", "--grace=2d"
        ) as service:
            wait_for("the survey", lambda: service.metric("unknown_key_entries") == 0, 1800, 1)
            rows = {"The first survey of 1,000 entries": f"{time.monotonic() - began:.0f} s"}
            big, models = (open_store(service.url, name) for name in ("big", "model"))

            def cost(work: Callable[[], object]) -> str:
                process = psutil.Process(service.process.pid)
                gets, cpu, began = _gets(minio), sum(process.cpu_times()[:2]), time.monotonic()
                work()
                spent = f"{sum(process.cpu_times()[:2]) - cpu:.1f} CPU s"
                return f"{time.monotonic() - began:.2f} s, {spent}, {_gets(minio) - gets} GETs"

            def cache(*words: str) -> str:
                return run("warmstart", "cache", *words, f"--cache={service.url}")

            def upload(namespace: str) -> None:
                store = open_store(service.url, namespace)
                store.put_blob(uuid.uuid4().hex, _KERNEL.sha256, io.BytesIO(b"kernel"), 6)

            def ask_as_the_operator() -> None:
                client, asked = cast(HttpClient, locate(service.url)), {"holders": [*holders]}
                client.call("POST", "namespaces/big/holders", asked, SEARCH_SECONDS)

            url = f"{service.url}/v1/namespaces/model/keys/{model.launch_key}"
            first = fleet.compiled("big", 1)
            for name, work in {
                "100 pods look up weights of 840 chunks": lambda: _at_once(
                    100, lambda: urllib.request.urlopen(url).read()
                ),
                "30 replicas miss among 1,000 entries": lambda: _at_once(
                    30, lambda: big.nearest(fleet.inputs_of(0))
                ),
                "An upload to an empty namespace": lambda: upload("empty"),
                "An upload beside 6,500 chunks": lambda: upload("model"),
                "`cache ls`, of 1,000 entries": lambda: cache("ls"),
                "`cache show`": lambda: cache("show", first.id[:12]),
                "Retention with nothing to remove": lambda: cache("gc"),
                "The operator's question about 50 resources": ask_as_the_operator,
            }.items():
                rows[name] = cost(work)
                step(f"{name}: {rows[name]}")
            added = replace(model, id=new_weights_id(), parent=model.id)
            models.commit(added)
            stored = minio.client.list_objects_v2(
                Bucket=BUCKET, Prefix="some/prefix/" + layout.in_entry("model", added.id)
            )
            rows["The objects of a second commit of those weights"] = str(stored["KeyCount"])
            grown = _with_late_kernels(minio, service, 4 * scale, scratch)
            rows["The bytes of a 10 MB entry after 4 late kernels"] = f"{grown / 1e6:.2f} MB"
    rows[f"20 new pods, with token reviews of {_REVIEW_SECONDS} s"] = (
        f"{asyncio.run(_reviews(20 * scale)):.1f} s"
    )
    return rows


def _with_late_kernels(minio: Minio, service: CacheService, count: int, scratch: Path) -> int:
    store = open_store(service.url, NAMESPACE)
    entry = publish_random(store, 10, scratch)
    for number in range(count):
        content = b"%04d" % number
        late = Blob("triton", f"late{number}", hashlib.sha256(content).hexdigest(), 4, 4)
        entry = replace(entry, id=uuid.uuid4().hex, parent=entry.id, blobs=[*entry.blobs, late])
        store.put_blob(entry.id, late.sha256, io.BytesIO(content), late.size)
        store.commit(entry)
    prefix = "some/prefix/" + layout.entries(NAMESPACE)
    stored = minio.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]
    return sum(one["Size"] for one in stored)


def _at_once(count: int, work: Callable[[], object]) -> None:
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda _: work(), range(count)))


def _gets(minio: Minio) -> int:
    text = urllib.request.urlopen(f"{minio.url}/minio/metrics/v3/api/requests").read().decode()
    found = re.search(r'^minio_api_requests_total\{name="GetObject".*\} (\S+)$', text, re.M)
    return int(float(found[1])) if found else 0


class _SlowKubernetes:
    def review(self, *_: object) -> dict[str, Any]:
        time.sleep(_REVIEW_SECONDS)
        user = {"username": "system:serviceaccount:team:default"}
        return {"authenticated": True, "audiences": ["warmstart.dev/read"], "user": user}


async def _reviews(pods: int) -> float:
    reviews, began = TokenReview(cast(Kube, _SlowKubernetes()), None, Keyring()), time.monotonic()

    async def get_in(token: str) -> None:
        while True:
            with suppress(CacheError):
                await reviews.identify(token)
                return

    await asyncio.gather(*(get_in(f"pod{number}") for number in range(pods)))
    return time.monotonic() - began
