"""Reading flags as vLLM does, so that equal meanings are equal."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG, VALUE_COUNTS, long_name
from warmstart_core.util.errors import CacheError, CommandError, Reason, cause

_DTYPES = {"half": "float16", "float": "float32"}
_MODES = ("NONE", "STOCK_TORCH_COMPILE", "DYNAMO_TRACE_ONCE", "VLLM_COMPILE")
_SIZE_NAME = re.compile(r"max-.*|.*-bytes")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([kKmMgGtT])")
_FLAG = re.compile(r"--?[A-Za-z]")

Naming = Callable[[str], str]


@dataclass(frozen=True)
class Argument:
    name: str  # the long name, without dashes in front; empty for a word that follows no flag
    keys: list[str]  # the rest of a dotted flag
    values: list[str]
    words: list[str]  # as typed

    @property
    def is_known(self) -> bool:
        return self.name.removeprefix("no-") in VALUE_COUNTS

    @property
    def takes_more(self) -> bool:
        count = 1 if self.keys or not self.name else VALUE_COUNTS.get(self.name.removeprefix("no-"))
        return "=" not in self.words[0] and (count is None or len(self.values) < count)


def split(words: list[str], name_of: Naming = long_name) -> list[Argument]:
    arguments: list[Argument] = []
    for word in words:
        if _FLAG.match(word):
            arguments.append(_argument(word, name_of))
        elif arguments and arguments[-1].takes_more:
            arguments[-1].values.append(word)
            arguments[-1].words.append(word)
        else:
            arguments.append(Argument("", [], [word], [word]))
    return arguments


def meaning(arguments: list[Argument], name_of: Naming = long_name) -> dict[str, Any]:
    """With the settings of a --config file. vLLM reads one only if it is given as two words."""
    files = [one.values[0] for one in arguments if one.words[0] == "--config" and one.values]
    from_file = _options(list(_from_file(files[-1], name_of))) if files else {}
    return from_file | _options([one for one in arguments if one.name not in ("", "config")])


def _argument(word: str, name_of: Naming) -> Argument:
    flag, equals, value = (re.sub(r"^-O(?=\w)", "-O=", word)).partition("=")
    flag, *keys = flag.split(".")
    return Argument(name_of(flag), keys, [value] if equals else [], [word])


def _from_file(name: str, name_of: Naming) -> Iterator[Argument]:
    try:
        import yaml
    except ModuleNotFoundError:  # vLLM installs it, but the agent may be installed apart
        message = "reading a --config file needs PyYAML in the agent's environment"
        raise CacheError(Reason.UNSUPPORTED_COMMAND, message) from None
    try:
        document = yaml.safe_load(Path(name).read_bytes())
    except OSError as error:
        raise CommandError(f"cannot read the --config file {name}: {cause(error)}") from None
    except (yaml.YAMLError, ValueError) as error:  # whose text quotes what may be a token
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1} and column {mark.column + 1}" if mark else ""
        raise CommandError(f"cannot read the --config file {name}: bad YAML{where}") from None
    if not isinstance(document, dict):
        raise CommandError(f"the --config file {name} must map option names to values")
    for key, value in document.items():
        argument = _argument(f"--no-{key}" if value is False else f"--{key}", name_of)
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


def _options(arguments: list[Argument]) -> dict[str, Any]:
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


def _set_dotted(options: dict[str, Any], argument: Argument) -> None:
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
