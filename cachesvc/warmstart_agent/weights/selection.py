"""Which of a repository's files vLLM may read.

vLLM applies its flags and preferences only as it downloads, and from a folder it loads all that is
there. So its weights are chosen here exactly as it would download them. Any other file that is in
doubt is kept.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from posixpath import basename

from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.hub_models import Role, load_format
from warmstart_core.util.errors import CacheError, Reason

INDEX, _MISTRALS_INDEX = "model.safetensors.index.json", "consolidated.safetensors.index.json"

_NEVER_READ = """
    .* original/* onnx/* openvino/* coreml/* metal/* runs/* *.onnx *.onnx_data *.gguf
    *.h5 *.msgpack *.ot *.tflite *.ckpt *.nemo *.png *.jpg *.jpeg *.gif *.webp *.mp4 *.pdf
    *.ipynb"""
_NOT_FOR_INFERENCE = "*training_args.bin *optimizer.bin *optimizer.pt *scheduler.pt *scaler.pt"
_OF_A_TRAINER = f"{_NOT_FOR_INFERENCE} optimizer* *optim_states.pt rng_state* trainer_state.json"
_WEIGHTS = "*.safetensors *.bin *.pt *.pth"
_WHOLE_MODELS = "model*.safetensors pytorch_model*.bin* consolidated*.pt* consolidated*.safetensors"
_MISTRALS = "consolidated*.safetensors"
_PATTERNS = {"hf": "*.safetensors *.bin *.pt", "mistral": _MISTRALS}  # for others, the first alone
_NAME_FOLDERS = ("modules.json", "config.json")
_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")

Read = Callable[[str], bytes]


@dataclass(frozen=True)
class Loading:
    load_format: str = "auto"
    ignored: tuple[str, ...] = ()

    @staticmethod
    def of(command: ServeCommand, prefers_mistrals: bool = True) -> "Loading":
        given, named = command.options.get("ignore-patterns", []), load_format(command)
        ignored = tuple(map(str, given if isinstance(given, list) else [given]))
        return Loading("hf" if named == "auto" and not prefers_mistrals else named, ignored)

    def ignores(self, name: str) -> bool:
        patterns = (one + "*" * one.endswith("/") for one in self.ignored)  # as the hub's client
        return any(fnmatchcase(name, pattern) for pattern in patterns)


@dataclass(frozen=True)
class Selection:
    names: list[str]  # in the order of loading
    weights: set[str] = field(default_factory=set)
    # Mistral's files that are not loaded. vLLM takes their names as a sign of Mistral's config.
    placeholders: set[str] = field(default_factory=set)
    is_mistrals: bool = False

    @property
    def shards(self) -> set[str]:
        return _matching(self.weights, "*.safetensors")


def select(repository: Mapping[str, str], read: Read, role: Role, loading: Loading) -> Selection:
    """`repository` has each file's digest. Raises CacheError if vLLM would find no weights."""
    names = set(repository) - _matching(repository, _NEVER_READ)
    mistrals = {name for name in repository if _matches(basename(name), _MISTRALS)}
    names -= _in_copies({name: repository[name] for name in names}, read, role, loading)
    names -= {name for name in names if _matches(basename(name), _OF_A_TRAINER)}
    if role is Role.SMALL_FILES:
        return Selection(sorted(names - _matching(names, _WEIGHTS)), placeholders=mistrals)
    if role is Role.ADAPTER:
        return Selection(sorted(names))
    kind = {"auto": "mistral" if mistrals else "hf"}.get(loading.load_format, loading.load_format)
    top = {name for name in repository if "/" not in name}
    indexed = indexed_files(read(INDEX)) if INDEX in top and kind != "mistral" else None
    weights = _downloaded(top, indexed, kind, loading)
    others = _matching(top, _WEIGHTS) - weights
    # An index keeps the default loader from other files, which a model may read by itself.
    is_guarded = indexed is not None and kind != "runai_streamer"
    names -= {
        name
        for name in others
        if _matches(name, _WHOLE_MODELS)
        or (not is_guarded and name.endswith((".safetensors", min(weights).rpartition(".")[2])))
    }
    if kind == "mistral":
        names -= {INDEX, *([_MISTRALS_INDEX] if len(weights) == 1 else [])}
    names |= weights
    return Selection(sorted(names, key=load_order), weights, mistrals - names, kind == "mistral")


def _downloaded(top: set[str], indexed: set[str] | None, kind: str, loading: Loading) -> set[str]:
    patterns = _PATTERNS.get(kind, "*.safetensors").split()
    first: set[str] = next(filter(None, (_matching(top, one) for one in patterns)), set())
    listed = first if indexed is None else indexed
    found = {name for name in listed & top if not loading.ignores(name)}
    found -= _matching(found, _NOT_FOR_INFERENCE)
    if not found or (indexed is not None and found != _matching(indexed, "*.safetensors")):
        message = "vLLM would not find its weights where the default loader looks"
        raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
    return found


def _in_copies(repository: Mapping[str, str], read: Read, role: Role, loading: Loading) -> set[str]:
    """The files of folders that hold a checkpoint, or the model once more."""
    folders: dict[str, set[str]] = {}
    for name in repository:
        folders.setdefault(name.partition("/")[0] if "/" in name else "", set()).add(name)
    own = "adapter_model.*" if role is Role.ADAPTER else _WHOLE_MODELS

    def is_copy(folder: str, names: set[str]) -> bool:
        inner = set(map(basename, names))
        configs = {repository[name] for name in names if basename(name) == "config.json"}
        is_same_model = _matching(inner, own) and configs <= {repository.get("config.json")}
        is_trainers = "checkpoint" in folder.lower() or _matching(inner, _OF_A_TRAINER)
        return bool(_matching(inner, _WEIGHTS)) and bool(
            is_same_model or is_trainers or all(map(loading.ignores, names))
        )

    copies = {folder for folder, names in folders.items() if folder and is_copy(folder, names)}
    named = b"".join(read(name) for name in _NAME_FOLDERS if copies and name in repository)
    unnamed = (one for one in copies if not re.search(rb'"%s["/]' % re.escape(one.encode()), named))
    return {name for folder in unnamed for name in folders[folder]}


def shards_among(names: set[str], indexed: Collection[str]) -> set[str]:
    """Of a folder, as far as its names tell."""
    found = _matching(names, _MISTRALS) or names & set(indexed)
    return found or set(filter(_SHARD.fullmatch, names))


def indexed_files(index: bytes) -> set[str]:
    try:
        return set(json.loads(index)["weight_map"].values())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CacheError(Reason.CORRUPT_ENTRY, "the index of its shards is malformed") from None


def load_order(name: str) -> list[int | str]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _matching(names: Iterable[str], patterns: str) -> set[str]:
    return {name for name in names if _matches(name, patterns)}


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())
