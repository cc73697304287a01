"""Blobs: gzipped tar archives of regular files."""

import gzip
import hashlib
import shutil
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from warmstart_agent.errors import CacheError, Reason, cause
from warmstart_agent.manifest import Blob
from warmstart_agent.store import CHUNK, Readable


def pack(kind: str, name: str, root: Path, files: Iterable[str], blob_dir: Path) -> Blob:
    """Archive `files`, named from `root`, as `blob_dir/<digest>`."""
    blob_dir.mkdir(parents=True, exist_ok=True)
    packing = blob_dir / "packing"
    unpacked_size = 0
    with (
        packing.open("wb") as raw,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=raw, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w|") as tar,
    ):
        for relative in sorted(files):
            status = (root / relative).stat()
            member = tarfile.TarInfo(relative)
            member.size = status.st_size
            member.mode = 0o755 if status.st_mode & 0o100 else 0o644
            with (root / relative).open("rb") as content:
                tar.addfile(member, content)
            unpacked_size += member.size
    with packing.open("rb") as packed:
        sha256 = hashlib.file_digest(packed, "sha256").hexdigest()
    size = packing.replace(blob_dir / sha256).stat().st_size
    return Blob(kind, name, sha256, size, unpacked_size)


def copy_verified(blob: Blob, source: Readable, target: BinaryIO) -> None:
    hasher, size = hashlib.sha256(), 0
    while size <= blob.size and (chunk := source.read(CHUNK)):
        hasher.update(chunk)
        target.write(chunk)
        size += len(chunk)
    if size != blob.size:
        raise _corrupt(blob, f"it has {size} bytes, not {blob.size}")
    if hasher.hexdigest() != blob.sha256:
        raise _corrupt(blob, "its digest does not match")


def unpack(blob: Blob, archive: BinaryIO, root: Path) -> None:
    """Extract regular files only, none outside `root`, and no more bytes than were declared."""
    room = blob.unpacked_size
    try:
        with tarfile.open(fileobj=archive, mode="r|gz") as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isreg() else None
                if content is None or {"", ".", ".."} & set(member.name.split("/")):
                    raise _corrupt(blob, f"{member.name[:80]!r} is not a plain relative file")
                if (room := room - member.size) < 0:
                    raise _corrupt(blob, "it unpacks to more than its declared size")
                target = root / member.name
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("xb") as file:
                    shutil.copyfileobj(content, file, CHUNK)
                target.chmod(0o755 if member.mode & 0o100 else 0o644)
    except (tarfile.TarError, zlib.error, EOFError, ValueError, FileExistsError) as error:
        raise _corrupt(blob, cause(error)) from None


def _corrupt(blob: Blob, why: str) -> CacheError:
    return CacheError(Reason.CORRUPT_ENTRY, f"the blob {blob.name} is damaged: {why}")
