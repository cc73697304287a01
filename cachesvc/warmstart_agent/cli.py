"""Choosing a command, and turning its errors into one line."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from warmstart_agent import __version__
from warmstart_agent.errors import CommandError
from warmstart_agent.log import say


@dataclass(frozen=True)
class Command:
    summary: str
    main: Callable[[list[str]], int]


def _run(arguments: list[str]) -> int:
    from warmstart_agent import run

    return run.main(arguments)


def _prewarm(arguments: list[str]) -> int:
    from warmstart_agent import prewarm

    return prewarm.main(arguments)


def _cache(arguments: list[str]) -> int:
    from warmstart_agent.upkeep import cli

    return cli.main(arguments)


AGENT_COMMANDS = {
    "run": Command("start vLLM with what the cache holds", _run),
    "prewarm": Command("compile a model, verify the result and publish it", _prewarm),
    "cache": Command("list, check, remove, export and import entries", _cache),
}


def dispatch(commands: Mapping[str, Command], arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    try:
        if name == "--version":
            print(f"warmstart {__version__}")
        elif name in ("-h", "--help"):
            print("usage: warmstart COMMAND [--help] ...\n\nStart vLLM without compiling.\n")
            for known, command in commands.items():
                print(f"  {known:<10}{command.summary}")
        elif name not in commands:
            problem = f"unknown command {name!r}" if name else "no command"
            raise CommandError(f"{problem}: choose one of {', '.join(commands)}")
        elif sys.platform != "linux":
            raise CommandError("Warmstart runs on Linux only")
        else:
            return commands[name].main(arguments[1:])
    except CommandError as error:
        say(f"error: {error}")
        return error.code
    return 0
