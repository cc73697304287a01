"""An S3 bucket as a bucket of the store."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

import boto3
import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.utils import parse_timestamp

from warmstart_core.formats import layout
from warmstart_core.store.bucket import Listed, Swept
from warmstart_core.util.files import Readable
from warmstart_server.backends.s3_answers import Body, as_os_errors

_CLIENT = Config(
    # An agent gives a look-up 4 s, so a server that is away must show sooner than that.
    connect_timeout=1,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=100,
    signature_version="s3v4",  # or URLs are presigned with version 2 in older regions
    # boto3's default checksums break some S3-compatible stores, and we have digests of our own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_READ_SECONDS = 5
_WRITE_SECONDS = 60  # some servers take long to join a blob's parts
_PART = 5 << 20
# Parts go up one at a time, so that an upload holds about one part in memory.
_TRANSFER = TransferConfig(use_threads=False, multipart_threshold=_PART, multipart_chunksize=_PART)
_DELETED_AT_ONCE = 1000
_LIFECYCLE = "grant that, or give the bucket a lifecycle rule for them"


class S3Bucket:
    def __init__(self, name: str, prefix: str, options: Namespace) -> None:
        self._name = name
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        wanted = {"ServerSideEncryption": options.s3_encryption, "SSEKMSKeyId": options.s3_kms_key}
        self._encryption = {field: value for field, value in wanted.items() if value}
        self._has_versions = False  # as far as its answers have shown
        with as_os_errors():
            self._reader = _client(options, _READ_SECONDS)
            self._writer = _client(options, _WRITE_SECONDS)
            self._signer = _client(_with_regional_host(options, self._reader), _READ_SECONDS)

    def __str__(self) -> str:
        return f"the S3 bucket {self._name}"

    def open(self, name: str) -> AbstractContextManager[Readable]:
        get = partial(self._reader.get_object, Bucket=self._name, Key=self._prefix + name)
        with as_os_errors():
            found = get()
        self._has_versions |= found.get("VersionId", "null") != "null"
        return closing(Body(found, get))

    def presign(self, name: str, seconds: int) -> str:
        which = {"Bucket": self._name, "Key": self._prefix + name}
        with as_os_errors():
            return str(self._signer.generate_presigned_url("get_object", which, seconds))

    def size(self, name: str) -> int:
        with as_os_errors():
            found = self._reader.head_object(Bucket=self._name, Key=self._prefix + name)
        return int(found["ContentLength"])

    def put(self, name: str, content: Readable) -> None:
        with as_os_errors():
            self._writer.upload_fileobj(
                content, self._name, self._prefix + name, dict(self._encryption), Config=_TRANSFER
            )

    def link(self, source: str, name: str) -> bool:
        return False

    def folders(self, folder: str) -> Iterator[str]:
        below = self._prefix + folder
        for item in self._paged("list_objects_v2", "CommonPrefixes", Prefix=below, Delimiter="/"):
            yield item["Prefix"].removeprefix(below).removesuffix("/")

    def list(self, prefix: str) -> Iterator[Listed]:
        for item in self._paged("list_objects_v2", "Contents", Prefix=self._prefix + prefix):
            name, tag = item["Key"].removeprefix(self._prefix), item.get("ETag", "").strip('"')
            yield Listed(name, item["Size"], item["LastModified"].timestamp(), tag[:12])

    def delete(self, *names: str) -> None:
        for at in range(0, len(names), _DELETED_AT_ONCE):
            keys = [self._prefix + name for name in names[at : at + _DELETED_AT_ONCE]]
            if len(keys) > 1 and self._delete_at_once(keys):
                continue
            for key in keys:
                with suppress(FileNotFoundError), as_os_errors():
                    done = self._writer.delete_object(Bucket=self._name, Key=key)
                    self._has_versions |= done.get("DeleteMarker", False)

    def _delete_at_once(self, keys: Sequence[str]) -> bool:
        """Google's storage lacks the call, and some servers refuse its checksum."""
        with suppress(PermissionError, FileNotFoundError), as_os_errors():
            which = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
            return not self._writer.delete_objects(Bucket=self._name, Delete=which).get("Errors")
        return False

    def sweep(self, folder: str, before: float) -> Swept:
        """A policy may rule out either step, and the entries are removed all the same."""
        hidden_bytes, warnings = self._drop_old_versions(folder)
        try:
            self._abort_uploads(folder, before)
        except PermissionError as error:
            warnings += (f"unfinished uploads stay in {self}: {error}; {_LIFECYCLE}",)
        return Swept(hidden_bytes, warnings)

    def _drop_old_versions(self, folder: str) -> Swept:
        """In a versioned bucket, deleting or replacing an object only hides its bytes."""
        try:
            listed = self._paged(
                "list_object_versions", "Versions", "DeleteMarkers", Prefix=self._prefix + folder
            )
            old = [one for one in listed if not one["IsLatest"] or "Size" not in one]
        except PermissionError as error:
            warning = f"old versions stay in {self}, uncounted: {error}; {_LIFECYCLE}"
            return Swept(warnings=(warning,) if self._has_versions else ())
        hidden_bytes, stuck, why = 0, set(), ""
        # Markers go last, and not over a version that stays: it would be an object again.
        for version in sorted(old, key=lambda one: "Size" not in one):
            name = version["Key"]
            if not layout.is_ours(name.removeprefix(self._prefix)):
                continue
            if "Size" not in version and name in stuck:
                continue
            try:
                with suppress(FileNotFoundError), as_os_errors():
                    which = {"Key": name, "VersionId": version["VersionId"]}
                    self._writer.delete_object(Bucket=self._name, **which)
            except PermissionError as error:
                hidden_bytes, why = hidden_bytes + version.get("Size", 0), str(error)
                stuck.add(name)
        warning = f"old versions stay in {self}: {why}; {_LIFECYCLE}"
        return Swept(hidden_bytes, (warning,) if stuck else ())

    def _abort_uploads(self, folder: str, before: float) -> None:
        try:  # MinIO takes a prefix for a whole name here, so all are listed and ours picked out
            uploads = list(self._paged("list_multipart_uploads", "Uploads"))
        except PermissionError:
            ours = self._prefix + folder
            uploads = list(self._paged("list_multipart_uploads", "Uploads", Prefix=ours))
        for upload in uploads:
            if not upload["Key"].startswith(self._prefix + folder):
                continue
            which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
            with suppress(FileNotFoundError), as_os_errors():
                times = [
                    part["LastModified"] for part in self._paged("list_parts", "Parts", **which)
                ]
                times += filter(None, [upload.get("Initiated")])  # SeaweedFS does not say
                if times and max(times).timestamp() < before:
                    self._writer.abort_multipart_upload(Bucket=self._name, **which)

    def _paged(self, operation: str, *fields: str, **filters: str) -> Iterator[Any]:
        with as_os_errors():
            paginator = self._writer.get_paginator(operation)
            for page in paginator.paginate(Bucket=self._name, **filters):
                for field in fields:
                    yield from page.get(field, ())


def _with_regional_host(options: Namespace, client: Any) -> Namespace:
    """Otherwise boto3 presigns for AWS's global host, which does not reach every region."""
    changed, endpoint = type(options)(**vars(options)), client.meta.endpoint_url
    if options.s3_addressing == "path":
        changed.s3_endpoint = endpoint
    elif endpoint.endswith(".amazonaws.com"):
        changed.s3_addressing = "virtual"
    return changed


def _time(text: str) -> datetime:
    """botocore's own parser takes most of a listing's time."""
    return datetime.fromisoformat(text) if text.endswith("Z") else parse_timestamp(text)


def _client(options: Namespace, read_seconds: float) -> Any:
    own = Config(read_timeout=read_seconds, s3={"addressing_style": options.s3_addressing})
    session = botocore.session.get_session()
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
    return boto3.Session(botocore_session=session).client(
        "s3",
        options.s3_region,
        endpoint_url=options.s3_endpoint,
        verify=options.s3_ca_file and str(options.s3_ca_file),
        config=_CLIENT.merge(own),
    )
