"""The models that a command takes from the hub."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from warmstart_agent.engine.command import ServeCommand
from warmstart_core.util.user_dirs import user_cache_dir

HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)

_LAZY_FORMATS = ("auto", "hf", "mistral", "safetensors")
_FORMATS = (*_LAZY_FORMATS, "fastsafetensors", "instanttensor", "runai_streamer")


class Role(StrEnum):
    MODEL = "model"
    ADAPTER = "adapter"
    SMALL_FILES = "small files"  # a tokenizer, a config or code, without its repository's weights


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str = "main"
    role: Role = Role.MODEL

    @property
    def folder_name(self) -> str:
        return f"models--{self.name.replace('/', '--')}"


def hub_models(command: ServeCommand) -> list[HubModel]:
    """The served model first. Without a slash, a draft's name is a method's."""
    options, speculative = command.options, _speculative_config(command)
    draft = str(speculative.get("model") or options.get("spec-model") or "")
    revision = options.get("revision")
    named = [
        (command.model, revision, Role.MODEL),
        *([(draft, speculative.get("revision"), Role.MODEL)] if "/" in draft else []),
        *((path, None, Role.ADAPTER) for path in _adapters(options.get("lora-modules"))),
        (options.get("tokenizer"), options.get("tokenizer-revision") or revision, Role.SMALL_FILES),
        (options.get("hf-config-path"), revision, Role.SMALL_FILES),
    ]
    found: dict[str, HubModel] = {}
    for name, at, role in named:
        if is_hub_id(name):
            found.setdefault(str(name), HubModel(str(name), str(at or "main"), role))
    return list(found.values())


def is_hub_id(name: object) -> bool:
    return isinstance(name, str) and bool(HUB_ID.fullmatch(name)) and not os.path.exists(name)


def _adapters(given: object) -> Iterator[object]:
    """Each is NAME=PATH, or JSON."""
    for one in given if isinstance(given, list) else [given]:
        with suppress(ValueError):
            one = json.loads(one) if isinstance(one, str) else one
        yield one.get("path") if isinstance(one, dict) else str(one).partition("=")[2]


def asked_of_the_hub(command: ServeCommand) -> list[str]:
    """What no push can bring, a phrase each."""
    if why := why_not_from_a_folder(command):
        return [f"the weights, as {why}"]
    config = command.options.get("generation-config")
    found = (
        [f"the generation config of {config}"] if "/" in str(config) and is_hub_id(config) else []
    )
    if os.environ.get("VLLM_LORA_RESOLVER_HF_REPO_LIST"):
        found.append("the adapters of VLLM_LORA_RESOLVER_HF_REPO_LIST")
    return found


def _speculative_config(command: ServeCommand) -> dict[str, object]:
    given = command.options.get("speculative-config")
    with suppress(ValueError):
        given = json.loads(given) if isinstance(given, str) else given
    return given if isinstance(given, dict) else {}


def why_not_from_a_folder(command: ServeCommand) -> str:
    """Empty if a folder on this machine will do in the place of each hub model."""
    options, speculative = command.options, _speculative_config(command)
    revisions = {options.get("code-revision")}
    if options.get("tokenizer", command.model) == command.model:
        revisions.add(options.get("tokenizer-revision"))
    if speculative.get("model") == command.model:
        revisions.add(speculative.get("revision") or "main")
    backends = (
        options.get(f"{part}-backend") for part in ("distributed-executor", "data-parallel")
    )
    for why, is_so in {
        "a program's model is not known in advance": command.is_program,
        f"the load format is {load_format(command)}": load_format(command) not in _FORMATS,
        "Ray's workers may be on other machines": "ray" in backends,
        "the command names two revisions": revisions - {None, options.get("revision", "main")},
        "a KV or EC connector compares the model's path with its peers'": (
            options.keys() & {"kv-transfer-config", "ec-transfer-config"}
        ),
        "they come from ModelScope": (
            os.environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")
        ),
    }.items():
        if is_so:
            return why
    return ""


def load_format(command: ServeCommand) -> str:
    return str(command.options.get("load-format", "auto")).lower()


def opens_shards_in_turn(command: ServeCommand) -> bool:
    """Other loaders read them by means that the hook cannot hold back."""
    options = command.options
    is_lazy = options.get("safetensors-load-strategy", "lazy") == "lazy"
    is_plain = is_lazy and "model-loader-extra-config" not in options
    return is_plain and load_format(command) in _LAZY_FORMATS


def at_commit(command: ServeCommand, commits: Mapping[str, str]) -> ServeCommand:
    """For when vLLM goes to the hub after all, unless the flag would reach another repository."""
    options, commit = command.options, commits.get(command.model)
    if not commit or options.get("tokenizer", command.model) != command.model:
        return command
    if "hf-config-path" in options or why_not_from_a_folder(command):
        return command
    return replace(command, argv=[*command.argv, f"--revision={commit}"])


def hub_home() -> Path:
    home = os.environ.get("HF_HOME")
    return Path(os.path.expanduser(home)) if home else user_cache_dir().with_name("huggingface")


def in_hub_cache(model: HubModel, download_dir: object = None) -> Path:
    """Where vLLM keeps what it has downloaded of that revision, if anything."""
    hub = download_dir or os.environ.get("HF_HUB_CACHE") or hub_home() / "hub"
    repository, revision = Path(os.path.expanduser(str(hub)), model.folder_name), model.revision
    with suppress(FileNotFoundError):  # it is a commit already
        revision = (repository / "refs" / revision).read_text().strip()
    return repository / "snapshots" / revision
