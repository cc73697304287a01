"""Loads the hook into each Python process that `warmstart run` or `prewarm` starts.

Only those commands put this folder on PYTHONPATH. Unlike a vLLM plugin, it cannot be switched off
by VLLM_PLUGINS, and it needs nothing installed in vLLM's environment.
"""

import os
import sys


def _start() -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    def load(name: str, path: list[str]) -> None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 11):  # noqa: UP036 - vLLM may run a tool under an older Python
        # By location, so that the agent's neighbours do not join vLLM's packages.
        for package in ("warmstart_core", "warmstart_agent"):
            load(package, [os.path.normpath(os.path.join(here, "..", "..", ".."))])
        from warmstart_agent.hook import activate

        activate()
    load("sitecustomize", sys.path)  # the one that this file hides


_start()
