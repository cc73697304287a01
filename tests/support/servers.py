"""Real MinIO, Redis and `warmstart server` processes, on loopback."""

import os
import socket
import urllib.request
from contextlib import ExitStack, suppress

import boto3

from devkit.local import MINIO_SETTINGS, free_port, running, wait_for
from support.needs import need_programs
from support.paths import WARMSTART


class Server:
    def __init__(self, folder, command, variables=None):
        self.port, self.log = free_port(), folder / "log"
        self._command = [str(word).format(port=self.port) for word in command]
        self._environment = {**os.environ, "HOME": str(folder), **(variables or {})}
        self._stack = ExitStack()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.process = self._stack.enter_context(
            running(self._command, self.log, env=self._environment)
        )
        wait_for(self._command[0], self._listens, 60)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=30) as response:
            return response.read().decode()

    def _listens(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Minio(Server):
    def __init__(self, folder):
        need_programs("minio")
        addresses = ["--address=127.0.0.1:{port}", f"--console-address=127.0.0.1:{free_port()}"]
        super().__init__(folder, ["minio", "server", folder / "data", *addresses], MINIO_SETTINGS)
        self.client = boto3.client("s3", endpoint_url=self.url)

    def __enter__(self):
        super().__enter__()
        with suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
            self.client.create_bucket(Bucket="cache")
        return self


class Redis(Server):
    PASSWORD = "p@ss/word"

    def __init__(self, folder):
        need_programs("redis-server")
        options = ["--bind", "127.0.0.1", "--port", "{port}", "--dir", folder, "--save", ""]
        super().__init__(folder, ["redis-server", *options, "--requirepass", self.PASSWORD])


def cache_service(folder, minio=None, redis=None):
    command = [WARMSTART, "server", "--port={port}"]
    if minio:
        command += ["--store=s3://cache/some/prefix", f"--s3-endpoint={minio.url}"]
    if redis:
        command.append(f"--redis=127.0.0.1:{redis.port}")
    variables = {"WARMSTART_REDIS_PASSWORD": Redis.PASSWORD, "XDG_CACHE_HOME": str(folder)}
    return Server(folder, command, variables)
