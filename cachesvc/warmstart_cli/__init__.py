"""The `warmstart` command. It alone knows all three packages, and imports each on demand."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from warmstart_agent.cli import AGENT_COMMANDS, Command, dispatch
from warmstart_agent.errors import CommandError


@contextmanager
def _needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise CommandError(
            f"`warmstart {extra}` needs {error.name}: in Warmstart's source folder, "
            f"run pip install '.[{extra}]'"
        ) from None


def _server(arguments: list[str]) -> int:
    with _needs_extra("server"):
        from warmstart_server import cli
    return cli.main(arguments)


def _operator(arguments: list[str]) -> int:
    with _needs_extra("operator"):
        from warmstart_operator import cli
    return cli.main(arguments)


def main() -> int:
    commands = AGENT_COMMANDS | {
        "server": Command("serve the cache over HTTP, from a folder or from S3", _server),
        "operator": Command("reconcile VllmDeployment resources", _operator),
    }
    return dispatch(commands, sys.argv[1:])
