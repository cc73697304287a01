"""An S3 bucket as a bucket of the store."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from warmstart_core.store.bucket import Listed
from warmstart_core.util.files import Readable
from warmstart_core.util.redaction import redact_urls

_CLIENT = Config(
    # An agent gives a look-up 4 s, so a server that is away must show sooner than that.
    connect_timeout=1,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=100,
    # boto3's default checksums break some S3-compatible stores, and we have digests of our own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_READ_SECONDS = 10
_WRITE_SECONDS = 60  # some servers take long to join a blob's parts
_PART = 5 << 20
# Parts go up one at a time, so that an upload holds about one part in memory.
_TRANSFER = TransferConfig(use_threads=False, multipart_threshold=_PART, multipart_chunksize=_PART)


class S3Bucket:
    def __init__(self, name: str, prefix: str, options: Namespace) -> None:
        self._name = name
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        wanted = {"ServerSideEncryption": options.s3_encryption, "SSEKMSKeyId": options.s3_kms_key}
        self._encryption = {field: value for field, value in wanted.items() if value}
        with _as_os_errors():
            self._reader = _client(options, _READ_SECONDS)
            self._writer = _client(options, _WRITE_SECONDS)

    def __str__(self) -> str:
        return f"the S3 bucket {self._name}"

    def open(self, name: str) -> AbstractContextManager[Readable]:
        with _as_os_errors():
            found = self._reader.get_object(Bucket=self._name, Key=self._prefix + name)
        return closing(_Body(found["Body"]))

    def size(self, name: str) -> int:
        with _as_os_errors():
            found = self._reader.head_object(Bucket=self._name, Key=self._prefix + name)
        return int(found["ContentLength"])

    def put(self, name: str, content: Readable) -> None:
        with _as_os_errors():
            self._writer.upload_fileobj(
                content, self._name, self._prefix + name, dict(self._encryption), Config=_TRANSFER
            )

    def list(self, folder: str) -> Iterator[Listed]:
        for item in self._paged("list_objects_v2", "Contents", Prefix=self._prefix + folder):
            name = item["Key"].removeprefix(self._prefix)
            yield Listed(name, item["Size"], item["LastModified"].timestamp())

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), _as_os_errors():
            self._writer.delete_object(Bucket=self._name, Key=self._prefix + name)

    def sweep(self, folder: str, before: float) -> None:
        # MinIO takes a prefix for a whole name here, so all are listed and ours picked out.
        for upload in self._paged("list_multipart_uploads", "Uploads"):
            if not upload["Key"].startswith(self._prefix + folder):
                continue
            which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            with suppress(FileNotFoundError), _as_os_errors():
                times = [
                    part["LastModified"] for part in self._paged("list_parts", "Parts", **which)
                ]
                times += filter(None, [upload.get("Initiated")])  # SeaweedFS does not say
                if times and max(times).timestamp() < before:
                    self._writer.abort_multipart_upload(Bucket=self._name, **which)

    def _paged(self, operation: str, field: str, **filters: str) -> Iterator[Any]:
        with _as_os_errors():
            paginator = self._writer.get_paginator(operation)
            for page in paginator.paginate(Bucket=self._name, **filters):
                yield from page.get(field, ())


def _client(options: Namespace, read_seconds: float) -> Any:
    own = Config(read_timeout=read_seconds, s3={"addressing_style": options.s3_addressing})
    return boto3.client(
        "s3",
        options.s3_region,
        endpoint_url=options.s3_endpoint,
        verify=options.s3_ca_file and str(options.s3_ca_file),
        config=_CLIENT.merge(own),
    )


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
        if error.response.get("Error", {}).get("Code") in ("NoSuchKey", "NoSuchUpload", "404"):
            raise FileNotFoundError(str(error)) from error
        raise OSError(str(error)) from error
    except (BotoCoreError, Boto3Error, HTTPError) as error:
        raise OSError(redact_urls(str(error))) from None
