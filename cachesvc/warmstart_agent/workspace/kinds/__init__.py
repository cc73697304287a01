"""The kinds of cache that an entry carries, one row each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from warmstart_agent.legacy.files import file_under_version
from warmstart_agent.workspace.kinds import bytecode, ninja, pieces, tree, triton
from warmstart_core.util.digests import digest
from warmstart_core.util.files import PARTIAL_SUFFIX

_ALWAYS_LEFT_OUT = ("*.lock", "*.tmp", f"*{PARTIAL_SUFFIX}")


@dataclass(frozen=True)
class Kind:
    name: str
    directory: str  # in the workspace
    variable: tuple[str, str] | None = None  # what points the compiler there, and its value
    leave_out: tuple[str, ...] = ()
    before_packing: Callable[[Path], None] | None = None
    public: Callable[[Path, set[str]], set[str]] | None = None  # those that may leave the pod
    # Given the unpacked folder, and the one that its files are about to be moved into.
    before_installing: Callable[[Path, Path], None] | None = None
    # Its files are named by what they were made from, so another entry's can be added to them.
    mixes: bool = True
    rebuilt_in_place: tuple[str, ...] = ()  # suffixes of files that keep their names when rebuilt

    # Where stock vLLM has it if the variable is unset, and which part of that a start may borrow.
    usual: tuple[str, ...] = ()
    below: str = ""
    borrowed: str = "*"

    def files(self, workspace: Path) -> set[str]:
        return self.survey(workspace).files

    def survey(self, workspace: Path) -> tree.Survey:
        return tree.survey(workspace / self.directory, self.leaves_out)

    def leaves_out(self, name: str) -> bool:
        return any(fnmatchcase(name, left) for left in self.leave_out + _ALWAYS_LEFT_OUT)


def _own(name: str, variable: str, usual: str, *leave_out: str) -> Kind:
    return Kind(name, name, (variable, name), leave_out, usual=(usual,))


def _built_by_ninja(name: str, variable: str, usual: str, below: str = "") -> Kind:
    return replace(
        _own(name, variable, usual, "*.log", "*/lock", "*/tmp/*"),
        before_packing=ninja.note_inputs,
        before_installing=ninja.settle,
        rebuilt_in_place=(".o", ".so"),
        below=below,
    )


def of_the_users(variable: str) -> Kind:
    name = f"own-{digest(variable)[:12]}"
    return Kind(name, name, (variable, name), mixes=False)


def of_the_driver(version: str) -> Kind:
    return replace(
        _DRIVER_JIT,
        variable=("CUDA_CACHE_PATH", f"{_DRIVER_JIT.directory}/{version}"),
        before_installing=partial(file_under_version, version),
    )


# cache_key_factors.json lists variables' values in clear; computation_graph.py is for debugging.
GRAPHS = Kind(
    "graphs",
    "graphs",
    leave_out=("*/cache_key_factors.json", "*/computation_graph.py"),
    before_installing=pieces.relocate,
)
_STOCK_INDUCTOR = (
    "{vllm}/torch_compile_cache/torch_aot_compile/*/inductor_cache",
    "{vllm}/torch_compile_cache/*/rank_*/inductor_cache",
    "{tmp}/torchinductor_{user}",
)
INDUCTOR = Kind(
    "inductor",
    "inductor",
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    leave_out=("locks/*", "precompiled_headers/*"),
    usual=_STOCK_INDUCTOR,
    borrowed="??/*",  # kernels, which are named by their code; its graphs cannot be checked
)
TRITON = Kind(
    "triton",
    "triton",
    ("TRITON_CACHE_DIR", "triton"),
    leave_out=("*/tmp.*/*", "*/lock"),
    before_installing=triton.relocate,
    usual=(
        "{home}/.triton/cache",
        "{vllm}/torch_compile_cache/*/rank_*/triton_cache",
        *(f"{folder}/triton/*" for folder in _STOCK_INDUCTOR),
    ),
)
CUTE = _own("cute-dsl", "CUTE_DSL_CACHE_DIR", "{tmp}/{user}/cutlass_python_cache")
# Nothing else under VLLM_CACHE_ROOT is carried: it has one host's topology, and users' requests.
MODEL_INFO = Kind("modelinfo", "vllm/modelinfos", ("VLLM_CACHE_ROOT", "vllm"))
BYTECODE = Kind(
    "bytecode",
    "bytecode",
    leave_out=("*.pyc.*",),
    before_packing=bytecode.bind_to_sources,
    public=bytecode.of_public_sources,
    mixes=False,
)
MEMOS = Kind("memos", "memos")
# No compiler makes these, so new files of theirs are no sign that the entry lacked anything.
NOT_COMPILED = (BYTECODE.name, MEMOS.name)
_DRIVER_JIT = replace(_own("driver-jit", "CUDA_CACHE_PATH", "{home}/.nv/ComputeCache"), mixes=False)
READ_BEFORE_WEIGHTS = (MODEL_INFO.name, *NOT_COMPILED, _DRIVER_JIT.name)

# What turns on a cache that is off unless asked for. The user's own value wins.
CACHING_DEFAULTS = {"FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1"}

KINDS = {
    kind.name: kind
    for kind in (
        GRAPHS,
        INDUCTOR,
        TRITON,
        MODEL_INFO,
        _own("deepgemm", "DG_JIT_CACHE_DIR", "{vllm}/deep_gemm", "tmp/*"),
        # Its names hold only shapes, so the launch key alone says what its kernels were made from.
        replace(
            _own("trtllm-deepgemm", "TRTLLM_DG_CACHE_DIR", "{home}/.tensorrt_llm", "tmp/*"),
            mixes=False,
        ),
        _built_by_ninja("flashinfer", "FLASHINFER_WORKSPACE_BASE", "{home}", ".cache/flashinfer"),
        # Ranks tune together, so they must all have their results or all lack them.
        Kind(
            "flashinfer-autotune",
            "flashinfer-autotune",
            ("VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR", "flashinfer-autotune"),
            mixes=False,
        ),
        _own(
            "flash-attention",
            "FLASH_ATTENTION_CUTE_DSL_CACHE_DIR",
            "{tmp}/{user}/flash_attention_cute_dsl_cache",
        ),
        CUTE,
        _own("humming", "HUMMING_CACHE_DIR", "{home}/.humming/cache"),
        _own("quack", "QUACK_CACHE_DIR", "{tmp}/{user}/quack_cache"),
        _own("tilelang", "TILELANG_CACHE_DIR", "{home}/.tilelang/cache", "tmp/*", "*/tmp/*"),
        _built_by_ninja("torch-extensions", "TORCH_EXTENSIONS_DIR", "{cache}/torch_extensions/py*"),
        _DRIVER_JIT,
        BYTECODE,
        MEMOS,
    )
}
