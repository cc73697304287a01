"""`warmstart install`: the init container's job."""

import io
import shutil
import zipfile
from pathlib import Path

import warmstart_agent
import warmstart_core
from warmstart_core.flags import Parser, path
from warmstart_core.util.errors import CommandError, cause

_DESCRIPTION = """Copy the agent into a folder, from which any image's Python can run it.

example:
  warmstart install /warmstart/agent
  python3 /warmstart/agent run -- vllm serve Qwen/Qwen3-8B"""


def main(arguments: list[str]) -> int:
    parser = Parser("install", _DESCRIPTION)
    parser.epilog = None
    parser.add_argument("folder", metavar="DIR", type=path)
    target = parser.parse_args(arguments).folder
    if (target / "__main__.py").exists() and not (target / warmstart_agent.__name__).is_dir():
        raise CommandError(f"{target} holds another program: name a folder of its own")
    try:
        install(target)
    except OSError as error:
        raise CommandError(f"cannot copy the agent into {target}: {cause(error)}") from None
    return 0


def install(target: Path) -> None:
    for name, source in _files().items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / name)


def bundle() -> dict[str, bytes]:
    """The files that a labelled pod gets. One release always gives the same bytes."""
    files, archive = _files(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, source in files.items():
            zipped.writestr(zipfile.ZipInfo(name), source.read_bytes(), zipfile.ZIP_DEFLATED)
    boot = files["warmstart_agent/hook/boot/sitecustomize.py"]
    names = (boot.name, "usercustomize.py", "__init__.py")  # its docstring says why
    return {"agent.zip": archive.getvalue(), **dict.fromkeys(names, boot.read_bytes())}


def _files() -> dict[str, Path]:
    agent, core = (Path(one.__path__[0]) for one in (warmstart_agent, warmstart_core))
    found = {
        str(source.relative_to(package.parent)): source
        for package in (agent, core)
        for source in sorted(package.rglob("*.py"))
    }
    return found | {"__main__.py": agent / "__main__.py"}
