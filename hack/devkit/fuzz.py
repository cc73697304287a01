"""hack/fuzz: a reader may accept a mutated input, or refuse it with a reason, and no more."""

import argparse
import gzip
import io
import json
import random
import shutil
import tarfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from devkit.local import ROOT, CheckError
from devkit.script import run_script
from warmstart_core.admin import export
from warmstart_core.admin.admins import BucketAdmin
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Blob, Manifest
from warmstart_core.store.folder import Folder
from warmstart_core.util.errors import CacheError, CommandError

_SAMPLES = ROOT / "tests/cases/formats/format-1"
_DECLARED_SIZE = 5000
_NAMES = ["a", "a/b", "..", "../x", "a/../../x", "/x", "", ".", "a//b", "\0", "é", "n" * 300]
_VALUES: list[Any] = [
    None,
    True,
    -1,
    0,
    2,
    1 << 70,
    1.5,
    float("nan"),
    [],
    {},
    [[]],
    "\ud800",
    *_NAMES,
]
_PAX_FIELDS = """path size linkpath hdrcharset mtime GNU.sparse.map GNU.sparse.size GNU.sparse.name
    GNU.sparse.major GNU.sparse.minor GNU.sparse.realsize"""


def _mutated_bytes(chance: random.Random, data: bytes) -> bytes:
    for _ in range(chance.randint(1, 4)):
        at, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 2, 8, 512])
        middle = chance.choice([b"", chance.randbytes(length), b"\xff" * length, b"9" * length])
        data = data[:at] + middle + chance.choice([data[at + length :], data[at:], b""])
    return data


def _mutated_json(chance: random.Random, value: Any) -> Any:
    if not value or not isinstance(value, dict | list) or chance.random() < 0.1:
        return chance.choice(_VALUES)
    place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[place]
    else:
        value[place] = _mutated_json(chance, value[place])
    return value


def _crafted_tar(chance: random.Random) -> bytes:
    data = b""
    for _ in range(chance.randint(1, 4)):
        member = tarfile.TarInfo(
            chance.choice(_NAMES[:2] * 8 + _NAMES) + chance.choice("12 ").strip()
        )
        member.type = bytes([chance.choice(b"0" * 20 + b"1234567SLKxg")])
        member.size, member.linkname = chance.choice([0, 1, 600, 4000]), chance.choice(_NAMES)
        for field in chance.sample(_PAX_FIELDS.split(), chance.choice([0, 0, 1, 3])):
            value = chance.choice(["0", "1", "-1", "0,9", "9" * 30, *_NAMES])
            member.pax_headers = {**member.pax_headers, field: value}
        data += member.tobuf() + bytes(member.size + -member.size % 512)
    return data + bytes(1024)


def _with_valid_checksums(data: bytes) -> bytes:
    """Or the checksum would stop nearly every mutated header from being read."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    for index, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            total = sum(block[:148]) + 8 * ord(" ") + sum(block[156:])
            blocks[index] = block[:148] + b"%06o\0 " % total + block[156:]
    return b"".join(blocks)


def _manifest(chance: random.Random, folder: Path) -> None:
    data = next(_SAMPLES.rglob("manifest.json")).read_bytes()
    if chance.random() < 0.3:
        data = _mutated_bytes(chance, data)
    else:
        data = json.dumps(_mutated_json(chance, json.loads(data))).encode()
    manifest = Manifest.decode(data)
    for name in (manifest.id, manifest.namespace, *(blob.name for blob in manifest.blobs)):
        if (folder / name).resolve().parent != folder:
            raise AssertionError(f"the name {name!r} leaves its folder")


def _blob(chance: random.Random, folder: Path) -> None:
    data = _crafted_tar(chance)
    if chance.random() < 0.5:
        data = _with_valid_checksums(_mutated_bytes(chance, data))
    data = gzip.compress(data, 1, mtime=0)
    if chance.random() < 0.1:
        data = _mutated_bytes(chance, data)
    try:
        archive.unpack(Blob("k", "k", "", 0, _DECLARED_SIZE), io.BytesIO(data), folder)
    finally:
        files = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
        if any(path.is_symlink() or not path.is_file() for path in files):
            raise AssertionError("something other than a plain file was made")
        if sum(path.stat().st_size for path in files) > _DECLARED_SIZE:
            raise AssertionError("more was written than was declared")


def _export(chance: random.Random, folder: Path) -> None:
    folder.mkdir()
    data = _with_valid_checksums(_mutated_bytes(chance, (_SAMPLES / "export.tar").read_bytes()))
    (folder / "export.tar").write_bytes(data)
    export.read_export(BucketAdmin(Folder(folder)), folder / "export.tar", None, lambda _: None)


_READERS: list[Callable[[random.Random, Path], None]] = [_manifest, _blob, _blob, _export]


def fuzz(seed: int, cases: int, scratch: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    folder = scratch.resolve() / "outer" / "inner"
    folder.parent.mkdir()
    for case in range(seed, seed + cases):
        chance = random.Random(case)
        try:
            try:
                chance.choice(_READERS)(chance, folder)
                outcomes["read"] += 1
            except (CacheError, CommandError) as error:
                outcomes[getattr(error, "reason", "NotImported")] += 1
            shutil.rmtree(folder, ignore_errors=True)
            if list(scratch.rglob("*")) != [scratch / "outer"]:
                raise AssertionError("something was written outside the folder")
        except Exception as error:
            raise CheckError(f"{error!r}; repeat it with --seed {case} --cases 1") from error
    return outcomes


def _report(seed: int, cases: int, scratch: Path) -> None:
    for outcome, count in fuzz(seed, cases, scratch).most_common():
        print(f"{count:8} {outcome}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("hack/fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first case (default: 0)")
    parser.add_argument("--cases", type=int, default=100_000, help="default: %(default)s")
    options = parser.parse_args()
    run_script(partial(_report, options.seed, options.cases))
