"""Loads Warmstart into each Python process below `warmstart run`, or in a labelled pod.

The commands put this folder on PYTHONPATH. A labelled pod has this file, with the zipped agent, in
the place of the standard library's zip file. Unlike a vLLM plugin, it cannot be switched off by
VLLM_PLUGINS, and it needs nothing installed in vLLM's environment.

The pod has it under two more names. As usercustomize, it runs even if another sitecustomize comes
first, though not in a venv. As __init__, it makes a package that can be mounted into a venv.
"""

import os
import sys


def _load(name: str, path: "list[str]") -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec(name, path)
    if spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _unpacked(archive: str) -> str:
    """Once for the pod's life: an upgrade changes the zip file under a running agent."""
    folder = os.path.join(os.environ["WARMSTART_POD_DIR"], "agent")
    if not os.path.isdir(folder):
        import shutil

        partial = folder + os.urandom(8).hex()
        try:
            shutil.unpack_archive(archive, partial)
            os.rename(partial, folder)
        except OSError:
            if not os.path.isdir(folder):  # or another process was first
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def _start(here: str) -> None:
    archive, root = os.path.join(here, "agent.zip"), os.path.join(here, "..", "..", "..")
    if os.path.exists(archive):
        if "WARMSTART_POD_DIR" not in os.environ:  # a script has cleared the environment
            return
        root = _unpacked(archive)
    # By location, so that the agent's neighbours do not join vLLM's packages.
    for package in ("warmstart_core", "warmstart_agent"):
        _load(package, [os.path.normpath(root)])
    from warmstart_agent.hook.find import at_startup

    at_startup(here)


def _load_hidden(here: str) -> None:
    """The module of this name that Python would have run."""
    if __package__ and os.path.exists(f"{here}.py"):
        from runpy import run_path

        run_path(f"{here}.py", run_name=__name__)
    else:
        above = os.path.dirname(here) if __package__ else None
        _load(__name__, [entry for entry in sys.path if entry != above])


def _main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # vLLM may run a tool under an older Python, and this file may hide its twin.
    if sys.version_info >= (3, 11) and "warmstart_agent" not in sys.modules:
        try:
            _start(here)
        except Exception as error:
            print("warmstart: this process goes without the cache:", repr(error), file=sys.stderr)
    if "warmstart_agent.commands.inner" in " ".join(getattr(sys, "orig_argv", ())[3:4]):
        return  # a tracer or a patch is meant for vLLM, and not for the agent
    _load_hidden(here)
    if hook := sys.modules.get("warmstart_agent.hook"):
        hook.FINDER.note_python_path()


_main()
