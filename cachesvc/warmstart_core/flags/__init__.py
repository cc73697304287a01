"""Command-line parsing for all of Warmstart: one-line errors, and a variable for each option."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from warmstart_core.formats.manifest import NAMESPACE
from warmstart_core.util.errors import CommandError

_YES, _NO = ("1", "true", "yes"), ("", "0", "false", "no")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECONDS = 100 * 365 * 86400  # threads refuse to wait much longer
_NUMBER = r"([0-9]{1,15}(?:\.[0-9]+)?) ?"


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        super().__init__(
            prog=f"warmstart {command}",
            usage=usage,
            description=description,
            epilog="A variable can set any option but --filename: WARMSTART_A_NAME for --a-name.",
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
        if default is not None:
            help += f" (default: {default})"
        # argparse passes a default that is text through `type`, so variables are checked too.
        default = os.environ.get(variable_of(flag)) or default
        self.add_argument(flag, metavar=metavar, help=help, type=type, default=default)

    def switch(self, flag: str, help: str) -> None:
        given = os.environ.get(variable_of(flag), "").lower()
        if given not in (*_YES, *_NO):
            self.error(f"{variable_of(flag)} must be true or false")
        self.add_argument(flag, help=help, action="store_true", default=given in _YES)

    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see {self.prog} --help)")


def split_command(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our own arguments, and the command after `--`."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:split], arguments[split + 1 :]


def variable_of(flag: str) -> str:
    return "WARMSTART_" + flag.removeprefix("--").replace("-", "_").upper()


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def choose(text: str) -> str:
        for choice in choices:
            if text.lower() == choice.lower():
                return choice
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")

    return choose


def duration(text: str) -> float:
    """In seconds, from `90` or `2m`."""
    number, unit = (text[:-1], text[-1]) if text.endswith(tuple(_SECONDS_IN)) else (text, "s")
    with suppress(ValueError):
        if 0 <= (seconds := float(number) * _SECONDS_IN[unit]) < math.inf:
            return min(seconds, _LONGEST_SECONDS)
    raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 45s, 2m, 12h or 30d")


def positive_duration(text: str) -> float:
    if seconds := duration(text):
        return seconds
    raise argparse.ArgumentTypeError("the time must be above 0")


def size(text: str) -> int:
    """A bare number is refused: 20 would be taken for bytes, and empty the cache."""
    if text == "0":
        return 0
    if found := re.fullmatch(f"{_NUMBER}([kmgt])(i?)b?", text.lower()):
        return int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))
    raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 20Gi")


def count(text: str) -> int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")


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


def namespaces(text: str) -> list[str]:
    return [namespace(name.strip()) for name in text.split(",")]
