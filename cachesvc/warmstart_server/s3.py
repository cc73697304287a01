"""An S3 bucket as a bucket of the store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from warmstart_agent.store import Readable

_CLIENT = Config(
    # An agent gives a look-up 4 s, so trouble must show sooner than that.
    connect_timeout=1,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    # boto3's default checksums break some S3-compatible stores, and we have digests of our own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# Parts go up one at a time, so that an upload holds about one part in memory.
_TRANSFER = TransferConfig(use_threads=False)


class S3Bucket:
    def __init__(self, name: str, prefix: str, endpoint: str | None, region: str | None) -> None:
        self._name = name
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        with _as_os_errors():
            self._client = boto3.client("s3", region, endpoint_url=endpoint, config=_CLIENT)

    def __str__(self) -> str:
        return f"the S3 bucket {self._name}"

    def open(self, name: str) -> AbstractContextManager[Readable]:
        with _as_os_errors():
            found = self._client.get_object(Bucket=self._name, Key=self._prefix + name)
        return closing(_Body(found["Body"]))

    def size(self, name: str) -> int:
        with _as_os_errors():
            found = self._client.head_object(Bucket=self._name, Key=self._prefix + name)
        return int(found["ContentLength"])

    def put(self, name: str, content: Readable) -> None:
        with _as_os_errors():
            self._client.upload_fileobj(content, self._name, self._prefix + name, Config=_TRANSFER)


class _Body:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read(self, size: int = -1, /) -> bytes:
        with _as_os_errors():
            return bytes(self._stream.read(None if size < 0 else size))

    def close(self) -> None:
        self._stream.close()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response.get("Error", {}).get("Code") in ("NoSuchKey", "404"):
            raise FileNotFoundError(str(error)) from error
        raise OSError(str(error)) from error
    except (BotoCoreError, Boto3Error) as error:
        raise OSError(str(error)) from error
