"""Bad entries among faults of every kind, in an order that a seed gives."""

import gzip
import random
import signal
import subprocess
import threading
import uuid
from contextlib import ExitStack

import pytest

from devkit.local import wait_for
from devkit.servers import CacheService, Redis
from support.agent import impatient_client
from support.entries import admin_of
from support.faults import Faulty

pytestmark = pytest.mark.full

STARTS, MODELS = 40, "abc"
BAD_KERNELS = ["crash", "hang", "fail-requests", "garbage"]
MISHAPS = ["exit", "kill-loading", "kill-compiling"]
FAULTS = [
    *(("service", fault) for fault in ("refuse", "silent", "500", "cut", "stall")),
    *(("s3", fault) for fault in ("refuse", "throttle", "trickle", "cut")),
    *(("redis", fault) for fault in ("refuse", "silent")),
]
SETTINGS = {
    "WARMSTART_HANG_TIMEOUT": "3",
    "WARMSTART_TRANSFER_TIMEOUT": "5",
    "WARMSTART_REPUBLISH_AFTER": "0.3",
    "STANDIN_UVICORN": "0.1",
    "STANDIN_SPAWN": "{}",
}


def serve(pod, stack, model, variables):
    """As the kubelet would, start a container that was killed again."""
    for _ in range(3):
        with ExitStack() as container:
            process = container.enter_context(pod.running(model=model, **variables))
            answers = container.enter_context(impatient_client(pod.tokens))
            wait_for("an answer", lambda a=answers, p=process: a or p.poll() is not None, 90)
            if answers:
                wait_for("the report", pod.report_file.exists, 30)
                stack.enter_context(container.pop_all())
                return answers
            assert process.returncode == -signal.SIGKILL, pod.log
    raise AssertionError(pod.log)


def is_bad(store, entry):
    for blob in store.manifest(entry.id).blobs:
        with store.open_blob(entry.id, blob.sha256) as content:
            data = gzip.decompress(content.read())
        if any(f"\0{kernel}\0".encode() in data for kernel in BAD_KERNELS):
            return True
    return False


@pytest.mark.parametrize("seed", [1, 2])
def test_every_start_serves_none_answers_wrongly_and_only_bad_entries_are_quarantined(
    agent, minio, tmp_path, seed
):
    chance, namespace, reasons = random.Random(seed), uuid.uuid4().hex, set()
    with ExitStack() as servers:
        index = servers.enter_context(Redis(tmp_path / "redis"))
        to_s3, to_index = (servers.enter_context(Faulty(server)) for server in (minio, index))
        service = servers.enter_context(CacheService(tmp_path, to_s3, to_index))
        keys = f"--signing-keys={tmp_path}/warmstart/signing-keys"
        second = servers.enter_context(CacheService(tmp_path / "second", to_s3, to_index, keys))
        proxies = {
            "service": servers.enter_context(Faulty(service)),
            "second": servers.enter_context(Faulty(second)),
            "s3": to_s3,
            "redis": to_index,
        }
        agent.variables["WARMSTART_NAMESPACE"] = namespace
        admin, veteran = admin_of(service.url), servers.enter_context(ExitStack())
        old_pod, quarantined = None, 0

        def heal():
            for proxy in proxies.values():
                proxy.fault = None

        def audit():
            hidden = [entry for entry in admin.entries(namespace) if entry.state == "quarantined"]
            assert [one for one in hidden if not is_bad(admin.store(namespace), one)] == []
            return len(hidden)

        for number in range(STARTS):
            pod, model = agent.replica(str(number)), chance.choice(MODELS) + str(number // 14)
            replica = proxies["second" if number % 2 else "service"]
            pod.variables["WARMSTART_CACHE"] = replica.url
            variables = SETTINGS | {"STANDIN_SEEN": str(pod.folder)}
            variables["STANDIN_KERNEL"] = chance.choice(BAD_KERNELS + ["good"] * 3)
            variables["STANDIN_EARLY"] = chance.choice(["crash", "hang", *["fine"] * 8])
            if chance.random() < 0.15:
                command = pod.command("prewarm", model=model)
                job = subprocess.run(command, env=pod.environment(variables), capture_output=True)
                assert job.returncode in (0, 11), job.stderr
            elif chance.random() < 0.1 and (entries := admin.entries(namespace)):
                admin.remove(namespace, entries[0].id)
            pod.befall(*chance.sample(MISHAPS, chance.random() < 0.25))
            part, fault = chance.choice(FAULTS)
            faulty = replica if part == "service" else proxies[part]
            faulty.fault = fault if chance.random() < 0.5 else None
            (healing := threading.Timer(chance.uniform(0.5, 8), heal)).start()
            with ExitStack() as stack:
                answers = serve(pod, stack, model, variables)
                reasons.add(pod.report["reason"])
                healing.join()
                if old_pod:  # whose entry may have been quarantined or removed since
                    assert old_pod.tokens(new_kernel=str(number)) == [7, 7]
                assert {tuple(tokens) for tokens in answers} == {(7, 7)}, pod.log
                if number % 7 == 0 and pod.report["outcome"] != "bypass":
                    veteran.close()
                    old_pod = pod
                    veteran.enter_context(stack.pop_all())
            quarantined = max(quarantined, audit())
    assert quarantined
    assert reasons >= {"Restored", "NoEntry", "RestoredStartFailed", "Quarantined"}
