"""Choosing a command, and turning its errors into one line."""

import io
import os
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module

from warmstart_agent import __version__
from warmstart_core.util.errors import CommandError
from warmstart_core.util.log import say

_EXAMPLES = """
examples:
  warmstart run --report start.json -- vllm serve Qwen/Qwen3-8B
  warmstart report start.json
  warmstart --version"""


@dataclass(frozen=True)
class Command:
    summary: str
    main: Callable[[list[str]], int]


def _in(module: str) -> Callable[[list[str]], int]:
    """Imported on demand, since every start waits for the imports."""
    return lambda arguments: import_module(f"{__name__}.{module}").main(arguments)


AGENT_COMMANDS = {
    "run": Command("start vLLM with what the cache holds", _in("run")),
    "prewarm": Command("compile a model, verify the result and publish it", _in("prewarm")),
    "explain": Command("say why a start missed, or would", _in("explain")),
    "report": Command("draw a start's phases, or compare two starts", _in("report")),
    "doctor": Command("check the machine, vLLM and the cache", _in("doctor")),
    "cache": Command("list, check, remove, export and import entries", _in("cache")),
    "weights": Command("copy a hub model's weights into the cache", _in("weights")),
    "install": Command("copy the agent into a folder, for another image", _in("install")),
    "completion": Command("print the script for completion in bash or zsh", _in("completion")),
}


def dispatch(commands: Mapping[str, Command], arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's name may be outside the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if name == "--version":
            print(f"warmstart {__version__}")
        elif name in ("-h", "--help"):
            print("usage: warmstart COMMAND [--help] ...\n\nStart vLLM without compiling.\n")
            for known, command in commands.items():
                print(f"  {known:<12}{command.summary}")
            print(_EXAMPLES)
        elif name not in commands:
            problem = f"unknown command {name!r}" if name else "no command"
            raise CommandError(f"{problem}: choose one of {', '.join(commands)}")
        elif sys.platform != "linux":
            raise CommandError("Warmstart runs on Linux only")
        else:
            code = commands[name].main(arguments[1:])
            if sys.stdout:
                sys.stdout.flush()
            return code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as for `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except CommandError as error:
        say(f"error: {error}")
        return error.code
    return 0
