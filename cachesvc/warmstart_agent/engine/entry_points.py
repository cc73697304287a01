"""Recognising the commands that start vLLM's server, and how they are found inside a launcher.

Every Python process below a launcher or in a labelled pod imports this, so it imports little.
"""

import os
import re
import sys

# The command that a server is put under, wherever it starts below: run or prewarm.
INJECT_VARIABLE = "WARMSTART_INJECT"
# Where agents leave word for `warmstart run` or `prewarm`, if one of those started the launcher.
LAUNCHER_VARIABLE = "WARMSTART_LAUNCHER_DIR"
POD_VARIABLE = "WARMSTART_POD_DIR"  # the same in a labelled pod
WORKSPACE_VARIABLE = "WARMSTART_HOOK_WORKSPACE"
LATER_VARIABLES = "WARMSTART_HOOK_VARIABLES"  # for a program: what to set once it imports vLLM
IMPORTED_VARIABLE = "WARMSTART_HOOK_IMPORTED"  # the packages that a running program has already
WORKER = "vllm.v1.worker.gpu_worker"  # the CPU's worker builds on it too
INNER_AGENT = "from warmstart_agent.commands.inner import main; main()"

_CLI = "vllm.entrypoints.cli.main"
_API_SERVERS = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.launchers.api_server.entry")


def is_python(program: str | os.PathLike[str]) -> bool:
    return bool(re.fullmatch(r"python[0-9.]*t?", os.path.basename(program)))


def server_head(argv: list[str]) -> list[str] | None:
    """The words before the server's own arguments, if the command starts it."""
    name, end = python_target(argv) if is_python(argv[0]) else (argv[0], 1)
    module = name.removesuffix(".py").replace("/", ".")
    if os.path.basename(name) == "vllm" or f".{module}".endswith(f".{_CLI}"):
        return argv[: end + 1] if argv[end : end + 1] == ["serve"] else None
    return argv[:end] if f".{module}".endswith(tuple(f".{one}" for one in _API_SERVERS)) else None


def python_target(argv: list[str]) -> tuple[str, int]:
    """The script or module that a Python command runs, and where its arguments begin."""
    at = 1
    while at < len(argv) and (
        option := re.fullmatch(r"-[^cmWX]*(?:([cmWX])(.*))?", argv[at], re.S)
    ):
        letter, value = (None, "") if argv[at].startswith("--") else option.groups()
        at += 1
        if letter and not value:
            value, at = "".join(argv[at : at + 1]), at + 1
        if letter in ("c", "m"):
            return value if letter == "m" else "", at
    return "".join(argv[at : at + 1]), at + 1


def own_command() -> list[str]:
    return [sys.executable, *sys.orig_argv[1:]]


def restore_python_path() -> None:
    """A tracer's sitecustomize may have taken itself off it, and is meant for vLLM."""
    with open("/proc/self/environ", "rb") as file:
        if given := re.search(rb"(?:^|\0)PYTHONPATH=([^\0]*)", file.read()):
            os.environb[b"PYTHONPATH"] = given[1]
