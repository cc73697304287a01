"""Command-line parsing for all of Warmstart: one-line errors, and a variable for each option."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from warmstart_agent.errors import CommandError
from warmstart_agent.manifest import NAMESPACE


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        super().__init__(
            prog=f"warmstart {command}",
            usage=usage,
            description=description,
            epilog="Each option is also a variable: WARMSTART_SOME_NAME for --some-name.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def option(
        self,
        flag: str,
        metavar: str,
        help: str,
        *,
        type: Callable[[str], Any] = str,
        default: object = None,
    ) -> None:
        variable = "WARMSTART_" + flag.removeprefix("--").replace("-", "_").upper()
        if default is not None:
            help += f" (default: {default})"
        # argparse passes a default that is text through `type`, so variables are checked too.
        default = os.environ.get(variable) or default
        self.add_argument(flag, metavar=metavar, help=help, type=type, default=default)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see {self.prog} --help)")


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")

    return choose


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def port(text: str) -> int:
    if text.isdecimal() and 0 < int(text) < 65536:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text)).absolute()


def namespace(text: str) -> str:
    if not NAMESPACE.fullmatch(text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not 1 to 63 lower-case letters, digits and inner hyphens"
        )
    return text
