"""`warmstart run`: the pod's entry point."""

from warmstart_agent.commands.options import parse_settings
from warmstart_agent.supervisor.serve import serve


def main(arguments: list[str]) -> int:
    return serve(parse_settings("run", arguments))
