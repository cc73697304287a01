"""The kit: as much of official vLLM as serves a dense model on an H100, small enough to carry.

vLLM 0.32's extensions use torch 2.11's stable ABI, so it runs on any torch from that one on.
"""

import compileall
import io
import re
import struct
import tarfile
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path

from devkit.gpu.nullgpu import Environment
from devkit.local import ROOT, CheckError

KIT = ROOT / "dist" / "gpu-kit.tar.xz"

_LIMIT = 60 << 20
# What vLLM's server imports, beyond hack/requirements/cuda-bare.txt.
_PACKAGES = """
    annotated-types anthropic apache-tvm-ffi astor blake3 cachetools cbor2 compressed-tensors depyf
    dill docstring-parser fastapi httpcore2 httpx2 ijson jiter jmespath jsonschema
    jsonschema-specifications llguidance loguru mistral-common model-hosting-container-standards
    msgspec openai oss-harmony partial-json-parser prometheus-fastapi-instrumentator pybase64
    pycountry pydantic pydantic-core pydantic-extra-types python-multipart pyzmq referencing rpds-py
    setproctitle sniffio starlette truststore typing-inspection uvicorn vllm watchfiles xgrammar"""
_LEFT_OUT = re.compile(
    r"""^\.\./ | /tests/ | \.(pyc|pyi|h|hpp|cuh|cu|cpp|a|js|css|mo)$
    | ^vllm/(vllm-rs | third_party/(deep_gemm|fmha_sm100))
    | ^vllm/(?!.*(\b_C_stable_libtorch|_vllm_fa3_C)).*\.so$
    | ^mistral_common/data/""",
    re.VERBOSE,
)
_FAT_BINARY = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00")
_PTX, _MACHINE_CODE, _HOPPER = 1, 2, 90


def pack() -> None:
    site = Environment.named("0.32").site
    KIT.parent.mkdir(exist_ok=True)
    draft = KIT.with_suffix(".partial")
    with tarfile.open(draft, "w:xz") as archive:
        for name in _files(site):
            member, content = archive.gettarinfo(site / name, name), (site / name).read_bytes()
            if name.startswith("vllm/") and name.endswith(".so"):
                content = _for_hopper_only(content)
            archive.addfile(member, io.BytesIO(content))
    if (size := draft.stat().st_size) > _LIMIT:
        raise CheckError(f"the kit has {size >> 20} MiB, and may have {_LIMIT >> 20}")
    draft.rename(KIT)


def unpack(folder: Path) -> None:
    with tarfile.open(KIT) as archive:
        archive.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=2, workers=0)  # as pip does


def _files(site: Path) -> Iterator[str]:
    for package in _PACKAGES.split():
        (found,) = Distribution.discover(name=package, path=[str(site)])
        yield from (name for name in map(str, found.files or ()) if not _LEFT_OUT.search(name))


def _for_hopper_only(library: bytes) -> bytes:
    """Zeroes the code for other GPUs. Nothing moves, and zeroes compress."""
    result = bytearray(library)
    for header in _FAT_BINARY.finditer(library):
        images = list(_images(library, header.end()))
        native = (_MACHINE_CODE, _HOPPER)
        has_native = any(image[:2] == native for image in images)
        for kind, gpu, start, size in images:
            if not ((kind, gpu) == native if has_native else kind == _PTX and gpu <= _HOPPER):
                result[start : start + size] = bytes(size)
    return bytes(result)


def _images(library: bytes, at: int) -> Iterator[tuple[int, int, int, int]]:
    """The kind, GPU, offset and size of each image in the fat binary whose length is at `at`."""
    (length,) = struct.unpack_from("<Q", library, at)
    at, end = at + 8, at + 8 + length
    while at < end:
        kind, header, size, gpu = struct.unpack_from("<H2xIQ12xI", library, at)
        yield kind, gpu, at + header, size
        at += header + size
