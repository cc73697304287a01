"""A `vllm serve` command line, read without importing vLLM, so that equal meanings are equal."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, CommandError, Reason, cause

COMPILATION_CONFIG = "compilation-config"

_ALIASES = {
    "-q": "quantization",
    "-n": "nnodes",
    "-r": "node-rank",
    "-O": "optimization-level",
    "-tp": "tensor-parallel-size",
    "-pp": "pipeline-parallel-size",
    "-dp": "data-parallel-size",
    "-dcp": "decode-context-parallel-size",
    "-pcp": "prefill-context-parallel-size",
    "-dpn": "data-parallel-rank",
    "-dpr": "data-parallel-start-rank",
    "-dpl": "data-parallel-size-local",
    "-dpa": "data-parallel-address",
    "-dpp": "data-parallel-rpc-port",
    "-dpb": "data-parallel-backend",
    "-dph": "data-parallel-hybrid-lb",
    "-dpe": "data-parallel-external-lb",
    "-dpm": "data-parallel-multi-port-external-lb",
    "-ep": "enable-expert-parallel",
    "-asc": "api-server-count",
    "-cc": COMPILATION_CONFIG,
    "-ac": "attention-config",
    "-sc": "speculative-config",
    "-dc": "diffusion-config",
    "--device-memory-utilization": "gpu-memory-utilization",
}
_DTYPES = {"half": "float16", "float": "float32"}
_MODES = ("NONE", "STOCK_TORCH_COMPILE", "DYNAMO_TRACE_ONCE", "VLLM_COMPILE")
_RANK_COUNTS = ("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size")
_SIZE_NAME = re.compile(r"max-.*|.*-bytes")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kKmMgGtT])")
_FLAG = re.compile(r"--?[A-Za-z]")
_NO_HTTP_SERVER = ("headless", "grpc", "omni", "help", "-h")


@dataclass(frozen=True)
class _Argument:
    name: str  # the long name, without dashes in front
    keys: list[str]  # the rest of a dotted flag
    values: list[str]
    words: list[str]  # as typed


@dataclass(frozen=True)
class ServeCommand:
    argv: list[str]  # what to start: as typed, but with a compilation config that vLLM can read
    model: str
    options: dict[str, Any]

    @property
    def several_ranks(self) -> bool:
        return any(self.options.get(name, "1") != "1" for name in _RANK_COUNTS)

    def eager(self) -> "ServeCommand":
        """The same server with nothing compiled. The last flag wins, over a config file too."""
        head, arguments = _split(self.argv)
        replaced = (COMPILATION_CONFIG, "enforce-eager", "no-enforce-eager")
        kept = [word for given in arguments if given.name not in replaced for word in given.words]
        return parse_serve_command([*head, *kept, "--enforce-eager", "-cc", "{}"])


def program_command(argv: list[str]) -> ServeCommand:
    """A Python program. Its words may hold secrets, so they count only by their digest."""
    first = next((word for word in argv[1:] if not word.startswith("-")), "")
    try:
        code = hashlib.sha256(Path(first).read_bytes()).hexdigest() if Path(first).is_file() else ""
    except (OSError, ValueError):
        code = ""
    name = f"python {Path(first).name}" if code else "python"
    return ServeCommand(argv, name, {"code": code[:16], "words": digest(argv[1:])[:16]})


def parse_serve_command(argv: list[str]) -> ServeCommand:
    if Path(argv[0]).name != "vllm" or argv[1:2] != ["serve"]:
        raise CacheError(Reason.UNSUPPORTED_COMMAND, "the command is not `vllm serve`")
    head, arguments = _split(argv)
    typed = _options(arguments)
    config_file = typed.pop("config", None)
    from_file = _options(list(_from_file(config_file))) if isinstance(config_file, str) else {}
    options = from_file | typed
    for name in _NO_HTTP_SERVER:
        if options.get(name):
            message = f"--{name.lstrip('-')} starts no HTTP server of vLLM's own"
            raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
    model = options.pop("model", None)
    model = head[2] if len(head) > 2 else model
    if not isinstance(model, str):
        # After a flag, a model cannot be told from that flag's value without vLLM's own parser.
        message = "the model must follow `vllm serve` directly, or be given as --model"
        raise CacheError(Reason.UNSUPPORTED_COMMAND, message)
    if (compilation := options.get(COMPILATION_CONFIG)) is not None:
        others = [word for a in arguments if a.name != COMPILATION_CONFIG for word in a.words]
        argv = [*head, *others, f"--{COMPILATION_CONFIG}", json.dumps(compilation)]
    return ServeCommand(argv, model.rstrip("/") or model, options)


def _split(argv: list[str]) -> tuple[list[str], list[_Argument]]:
    """The words before the first flag, and each flag with its values."""
    head: list[str] = argv[:2]
    arguments: list[_Argument] = []
    for word in argv[2:]:
        if _FLAG.match(word):
            arguments.append(_argument(word))
        elif arguments:
            arguments[-1].values.append(word)
            arguments[-1].words.append(word)
        else:
            head.append(word)
    return head, arguments


def _argument(word: str) -> _Argument:
    flag, equals, value = (re.sub(r"^-O(?=\w)", "-O=", word)).partition("=")
    flag, *keys = flag.split(".")
    flag = flag.replace("_", "-")
    name = _ALIASES.get(flag, flag.removeprefix("--"))
    return _Argument(name, keys, [value] if equals else [], [word])


def _from_file(name: str) -> Iterator[_Argument]:
    try:
        import yaml
    except ModuleNotFoundError:  # vLLM installs it, but the agent may be installed apart
        message = "reading a --config file needs PyYAML in the agent's environment"
        raise CacheError(Reason.UNSUPPORTED_COMMAND, message) from None
    try:
        document = yaml.safe_load(Path(name).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise CommandError(f"cannot read the --config file {name}: {cause(error)}") from None
    if not isinstance(document, dict):
        raise CommandError(f"the --config file {name} must map option names to values")
    for key, value in document.items():
        argument = _argument(f"--no-{key}" if value is False else f"--{key}")
        if argument.name == COMPILATION_CONFIG and not argument.keys and _is_python_text(value):
            raise CommandError(f"in {name}, remove the quotes around the value of {key}")
        if isinstance(value, dict):
            argument.values.append(json.dumps(value, default=str))
        elif not isinstance(value, bool):
            argument.values.extend(map(str, value if isinstance(value, list) else [value]))
        if value != []:
            yield argument


def _is_python_text(value: object) -> bool:
    """vLLM reads the file itself, and would fail on this with no hint of the cause."""
    return isinstance(value, str) and bool(re.match(r"\s*\{\s*'", value))


def _options(arguments: list[_Argument]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    dotted: dict[str, Any] = {}
    for argument in arguments:
        if argument.keys:
            _set_dotted(dotted, argument)
        elif argument.name.startswith("no-") and not argument.values:
            options[argument.name.removeprefix("no-")] = False
        else:
            options[argument.name] = _value(argument.name, argument.values)
    # vLLM lets dotted flags replace a whole value; of a compilation config we keep both.
    if COMPILATION_CONFIG in options and COMPILATION_CONFIG in dotted:
        dotted[COMPILATION_CONFIG] = _merged(
            options[COMPILATION_CONFIG], dotted[COMPILATION_CONFIG]
        )
    options |= dotted
    if COMPILATION_CONFIG in options:
        options[COMPILATION_CONFIG] = _with_modes_by_one_name(options[COMPILATION_CONFIG])
    return options


def _with_modes_by_one_name(config: dict[str, Any]) -> dict[str, Any]:
    modes = {key: config[key] for key in ("mode", "cudagraph_mode") if key in config}
    modes = {key: mode.upper() for key, mode in modes.items() if isinstance(mode, str)}
    if modes.get("mode") in _MODES:
        modes["mode"] = _MODES.index(modes["mode"])
    elif modes.get("mode", "").isdecimal():
        modes["mode"] = int(modes["mode"])
    return config | modes


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return over


def _set_dotted(options: dict[str, Any], argument: _Argument) -> None:
    *parents, last = [argument.name, *argument.keys]
    if len(argument.values) != 1:
        raise CommandError(f"{argument.words[0]} takes one value")
    for key in parents:
        if not isinstance(options.get(key), dict):
            options[key] = {}
        options = options[key]
    text = argument.values[0]
    if last.endswith("+"):
        earlier = options.get(last[:-1])
        options[last[:-1]] = [*(earlier if isinstance(earlier, list) else []), *text.split(",")]
    else:
        options[last] = _literal(_whole_number(text))


def _value(name: str, values: list[str]) -> Any:
    if name == COMPILATION_CONFIG:
        return _compilation_config(values)
    if len(values) != 1:
        return values or True
    text = values[0]
    if text.lstrip().startswith(("{", "[")):
        return _literal(text)
    if name == "dtype":
        return _DTYPES.get(text, text)
    if name.endswith("-utilization") and re.fullmatch(r"\d*\.\d+", text):
        return str(float(text))
    return _whole_number(text) if _SIZE_NAME.fullmatch(name) else text


def _compilation_config(values: list[str]) -> dict[str, Any]:
    config = _literal(values[0]) if len(values) == 1 else None
    if isinstance(config, int):
        return {"mode": config}
    if not isinstance(config, dict):
        raise CommandError(
            f"--{COMPILATION_CONFIG} takes one JSON object or Python dictionary, such as "
            f"""'{{"cudagraph_mode": "FULL"}}', not {" ".join(values)!r}"""
        )
    return config


def _literal(text: str) -> Any:
    """JSON or a Python literal, as JSON would give it; otherwise the text itself."""
    for read in (json.loads, ast.literal_eval):
        try:
            return json.loads(json.dumps(read(text.strip())))
        except (ValueError, TypeError, SyntaxError, RecursionError):
            continue
    return text


def _whole_number(text: str) -> str:
    """vLLM's suffixes: 8k is 8000 and 8K is 8192."""
    if not (match := _SIZE.fullmatch(text)):
        return text
    base = 1024 if match[2].isupper() else 1000
    return str(int(Decimal(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1)))
