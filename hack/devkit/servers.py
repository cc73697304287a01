"""Real S3 servers, Redis and `warmstart server`, as processes on loopback."""

import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import boto3
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from prometheus_client.parser import text_string_to_metric_families

from devkit.local import MINIO_SETTINGS, CheckError, free_port, missing_programs, running, wait_for
from warmstart_net.certificates import current_ca, current_server

BUCKET = "cache"
REDIS_PASSWORD = "p@ss/word"


class MissingProgramError(CheckError):
    pass


class Certificates:
    """A new CA, and a certificate of it for loopback."""

    def __init__(self, folder: Path, names: Sequence[str] = ()) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (folder / n for n in ("ca", "public.crt", "private.key"))
        ca = current_ca(None, datetime.now(UTC))
        server = current_server(None, ca, list(names), datetime.now(UTC))
        self.ca.write_bytes(ca.public_pem)
        self.cert.write_bytes(server.public_pem)
        self.key.write_bytes(server.pem.removeprefix(server.public_pem))


class Server:
    """It can be entered again, and then has the same port and files."""

    tls: Certificates | None = None

    def __init__(
        self, folder: Path, command: Sequence[object], variables: Mapping[str, str] | None = None
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.log = free_port(), folder / "log"
        self._command = [str(word).replace("{port}", str(self.port)) for word in command]
        self._environment = {**os.environ, "HOME": str(folder), **(variables or {})}
        self._stack = ExitStack()

    @property
    def url(self) -> str:
        return f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        if problem := missing_programs(self._command[0]):
            raise MissingProgramError(problem)
        with ExitStack() as stack:
            launched = running(self._command, self.log, env=self._environment)
            self.process = stack.enter_context(launched)
            wait_for(self._command[0], self._is_up, 120, 0.05)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()  # some take long over a clean stop, and their files are scratch
        self._stack.close()

    def _is_up(self) -> bool:
        if self.process.poll() is not None:
            raise CheckError(self.log.read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class S3Server(Server):
    def _is_up(self) -> bool:
        if not super()._is_up():
            return False
        options = Config(max_pool_connections=200, retries={"mode": "standard"})
        verify = str(self.tls.ca) if self.tls else None
        self.client = boto3.client("s3", endpoint_url=self.url, verify=verify, config=options)
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return bool(self.client.put_object(Bucket=BUCKET, Key="up", Body=b"up"))
        return False


class Minio(S3Server):
    def __init__(
        self, folder: Path, tls: bool = False, variables: Mapping[str, str] | None = None
    ) -> None:
        self.tls = Certificates(folder / ".minio/certs") if tls else None
        addresses = ["--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{free_port()}"]
        command = ["minio", "server", folder / "data", *addresses]
        super().__init__(folder, command, {**MINIO_SETTINGS, **(variables or {})})


class SeaweedFS(S3Server):
    def __init__(self, folder: Path) -> None:
        parts = ("master.port", "volume.port", "filer.port")
        ports = [f"-{part}{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
        ports += ["-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        quiet = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        small = ["-volume.max=200", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"]
        super().__init__(
            folder, ["weed", "server", f"-dir={folder}", "-s3", *ports, *quiet, *small]
        )


class Redis(Server):
    def __init__(
        self, folder: Path, *options: object, program: str = "redis-server", tls: bool = False
    ) -> None:
        self.tls = Certificates(folder / "tls") if tls else None
        command = [program, *options, "--bind", "127.0.0.1", "--dir", folder, "--save", ""]
        if self.tls:
            command += ["--port", 0, "--tls-port", "{port}", "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", self.tls.cert, "--tls-key-file", self.tls.key]
        else:
            command += ["--port", "{port}"]
        super().__init__(folder, [*command, "--requirepass", REDIS_PASSWORD])

    def client(self) -> redis.Redis:
        return redis.Redis("127.0.0.1", self.port, password=REDIS_PASSWORD)


class CacheService(Server):
    def __init__(
        self,
        folder: Path,
        s3: Server | None = None,
        redis: Server | None = None,
        *options: object,
        tls: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        command: list[object] = [Path(sys.executable).with_name("warmstart"), "server"]
        if s3:
            command += [f"--store=s3://{BUCKET}/some/prefix", f"--s3-endpoint={s3.url}"]
            command += [f"--s3-ca-file={s3.tls.ca}"] if s3.tls else []
        if redis:
            command.append(f"--redis=redis{'s' if redis.tls else ''}://127.0.0.1:{redis.port}")
            command += [f"--redis-ca-file={redis.tls.ca}"] if redis.tls else []
        if tls:
            self.tls = Certificates(folder / "tls")
            command += [f"--tls-cert={self.tls.cert}", f"--tls-key={self.tls.key}"]
        own = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME"), str(folder))
        own |= {"WARMSTART_REDIS_PASSWORD": REDIS_PASSWORD, **(variables or {})}
        if not any(str(option).startswith("--tokens") for option in options):
            command.append("--allow-anonymous")
        self.store_folder = folder / "warmstart/store"
        super().__init__(folder, [*command, "--port={port}", *options], own)

    def get(self, path: str) -> str:
        context = ssl.create_default_context(cafile=self.tls.ca) if self.tls else None
        with urllib.request.urlopen(self.url + path, timeout=30, context=context) as response:
            return str(response.read().decode())

    def metric(self, name: str, **labels: str) -> float:
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        names = (f"warmstart_cache_{name}", f"warmstart_{name}")
        return next(s.value for s in samples if s.name in names and s.labels == labels)
