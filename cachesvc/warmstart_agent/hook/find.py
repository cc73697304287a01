"""Finding vLLM below a launcher or in a labelled pod, once every shell has had its say.

A Python that is about to run the server becomes the agent, under the same process id. Any other
gets an agent beside it when it imports vLLM, since by then it cannot be started again.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from warmstart_agent.engine.entry_points import (
    IMPORTED_VARIABLE,
    INJECT_VARIABLE,
    INNER_AGENT,
    LATER_VARIABLES,
    WORKER,
    WORKSPACE_VARIABLE,
    own_command,
    restore_python_path,
    server_head,
)
from warmstart_agent.hook import FINDER, activate

_AGENT = [sys.executable, "-P", "-c", INNER_AGENT]
_ANSWER_SECONDS = 60  # for the launch key, which a slow disk or a slow nvidia-smi can hold up
_PUBLISH_SECONDS = 120


def at_startup(boot: str) -> None:
    """`boot` is the folder of our sitecustomize."""
    command = os.environ.get(INJECT_VARIABLE)
    if sys.orig_argv[1:4] == _AGENT[1:]:
        return
    if any(word.partition("=")[0] == "--help" for word in sys.orig_argv):
        command = None  # as through `kubectl exec`, where it must not pass for the pod's start
    if command:
        _stay_first(boot)
    if command and server_head(own_command()):
        restore_python_path()
        os.execv(sys.executable, [*_AGENT, "server", *own_command()])
    if WORKSPACE_VARIABLE in os.environ:
        activate()
    elif command:
        # A prewarm's script may import vLLM for anything, so there only an engine counts.
        sys.meta_path.insert(0, _Waiting(WORKER if command == "prewarm" else "vllm"))


def _stay_first(boot: str) -> None:
    """As opentelemetry-instrument does, a wrapper may put a sitecustomize ahead of ours."""
    stock = os.execv

    def execv(path: str, arguments: list[str]) -> None:
        entries = [one for one in os.environ.get("PYTHONPATH", "").split(":") if one != boot]
        if any(os.path.exists(f"{entry}/sitecustomize.py") for entry in entries):
            os.environ["PYTHONPATH"] = ":".join([boot, *entries])
        stock(path, arguments)

    os.execv = execv  # type: ignore[assignment]


def enable(options: dict[str, str]) -> bool:
    """For a process that is running already. False if it goes without the cache."""
    if FINDER in sys.meta_path:
        return True
    sys.meta_path[:] = [one for one in sys.meta_path if not isinstance(one, _Waiting)]
    if not _meet_agent({INJECT_VARIABLE: "run", **options}):
        return False
    activate()
    if "vllm" in sys.modules:
        FINDER.catch_up()
    return True


def _meet_agent(options: dict[str, str]) -> bool:
    try:
        variables = _start_agent(options)
    except (OSError, ValueError) as error:
        print(f"warmstart: this process goes without the cache: {error!r}", file=sys.stderr)
        return False
    if LATER_VARIABLES in variables:
        os.environ.update(variables)
    return LATER_VARIABLES in variables


class _Waiting:
    def __init__(self, module: str) -> None:
        self._module = module

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module:
            return None
        self._module = ""
        if name == WORKER:  # the agent refuses, and says why
            os.execv(sys.executable, [*_AGENT, "server", *own_command()])
        if not _meet_agent({}):
            return None
        sys.meta_path[sys.meta_path.index(self)] = FINDER
        return FINDER.find_spec(name, path, target)


def _start_agent(options: dict[str, str]) -> dict[str, str]:
    """The variables that it wants set; none if it cannot cache."""
    import atexit
    import json
    import select
    import signal
    import subprocess
    from contextlib import suppress

    from warmstart_agent.workspace import booted

    imported = (name for name in sys.modules.copy() if "." not in name)
    agent = subprocess.Popen(
        [*_AGENT, "program", *own_command()],
        env=os.environ | options | booted(os.environ) | {IMPORTED_VARIABLE: " ".join(imported)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        start_new_session=True,  # a signal to the group is the program's to act on
    )
    assert agent.stdout
    with agent.stdout, select.epoll() as answer:
        answer.register(agent.stdout, select.EPOLLIN)
        if not answer.poll(_ANSWER_SECONDS):
            agent.kill()
        variables: dict[str, str] = json.loads(agent.stdout.readline() or "{}")

    def let_it_publish(program: int = os.getpid()) -> None:
        if os.getpid() == program:  # and not a fork of it
            agent.send_signal(signal.SIGUSR1)
            with suppress(subprocess.TimeoutExpired):
                agent.wait(_PUBLISH_SECONDS)

    atexit.register(let_it_publish)
    return variables
