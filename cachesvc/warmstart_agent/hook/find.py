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
    INJECT_VARIABLE,
    INNER_AGENT,
    LATER_VARIABLES,
    WORKER,
    WORKSPACE_VARIABLE,
    own_command,
    server_head,
)
from warmstart_agent.hook import FINDER, activate

_AGENT = [sys.executable, "-P", "-c", INNER_AGENT]
_ANSWER_SECONDS = 60  # for the launch key, which a slow disk or a slow nvidia-smi can hold up
_PUBLISH_SECONDS = 120


def at_startup() -> None:
    command = os.environ.get(INJECT_VARIABLE)
    if sys.orig_argv[1:4] == _AGENT[1:]:
        return
    if any(word.partition("=")[0] == "--help" for word in sys.orig_argv):
        command = None  # as through `kubectl exec`, where it must not pass for the pod's start
    if command and server_head(own_command()):
        os.execv(sys.executable, [*_AGENT, "server", *own_command()])
    if WORKSPACE_VARIABLE in os.environ:
        activate()
    elif command:
        # A prewarm's script may import vLLM for anything, so there only an engine counts.
        sys.meta_path.insert(0, _Waiting(WORKER if command == "prewarm" else "vllm"))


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
        try:
            variables = _start_agent()
        except (OSError, ValueError) as error:
            print(f"warmstart: this process goes without the cache: {error!r}", file=sys.stderr)
            return None
        if LATER_VARIABLES not in variables:
            return None
        os.environ.update(variables)
        sys.meta_path[sys.meta_path.index(self)] = FINDER
        return FINDER.find_spec(name, path, target)


def _start_agent() -> dict[str, str]:
    """The variables that it wants set; none if it cannot cache."""
    import atexit
    import json
    import select
    import signal
    import subprocess
    from contextlib import suppress

    from warmstart_agent.workspace import booted

    agent = subprocess.Popen(
        [*_AGENT, "program", *own_command()],
        env=os.environ | booted(os.environ),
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
