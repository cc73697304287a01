"""Keeping what we start quiet, and on this machine."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools" / "bin"

QUIET_VLLM = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
S3_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "testkey", "AWS_SECRET_ACCESS_KEY": "testsecret"}
MINIO_SETTINGS = {
    "MINIO_ROOT_USER": S3_CREDENTIALS["AWS_ACCESS_KEY_ID"],
    "MINIO_ROOT_PASSWORD": S3_CREDENTIALS["AWS_SECRET_ACCESS_KEY"],
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "MINIO_CALLHOME_ENABLE": "off",
}

T = TypeVar("T")


class CheckError(Exception):
    """Something did not work. The message says what."""


def seal_environment() -> None:
    """Drop the user's cloud, cluster and Warmstart settings, and put our tools on the path."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "WARMSTART_", "KUBERNETES_")):
            del os.environ[name]
    ours = (Path(sys.executable).parent, TOOLS, TOOLS.with_name("debian"))
    os.environ.update(
        QUIET_VLLM | S3_CREDENTIALS,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        KUBECONFIG=os.devnull,
        PATH=os.pathsep.join([*map(str, ours), os.environ["PATH"]]),
    )


def missing_programs(*names: str) -> str | None:
    path = f"{os.environ['PATH']}:/usr/sbin"
    missing = [name for name in names if not shutil.which(name, path=path)]
    return f"{', '.join(missing)} not found: hack/setup says how to get them" if missing else None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(what: str, look: Callable[[], T | None], seconds: float, pause: float = 0.1) -> T:
    give_up = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > give_up:
            raise CheckError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
    return found


def run(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[-3000:]
        raise CheckError(f"{' '.join(map(str, command))[:300]} failed:\n{said}")
    return str(done.stdout)


@contextmanager
def running(command: list[str], log: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def peak_mebibytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
