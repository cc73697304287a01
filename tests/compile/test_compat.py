"""The table of private names, against the real vLLM and torch."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from devkit.local import run
from support.entries import empty_workspace
from support.models import python_path
from support.needs import need_vllm
from warmstart_agent.workspace.journal import FeatureLost, Unsupported


def with_renamed(folder, file, name):
    """A vLLM of links to the real one's files, but for one in which `name` is another."""
    real = Path(find_spec("vllm").origin).parent
    for inside in reversed(Path(file).parents):
        (folder / "vllm" / inside).unlink(missing_ok=True)
        (folder / "vllm" / inside).mkdir(parents=True)
        for path in (real / inside).iterdir():
            if path.name != "__pycache__":
                (folder / "vllm" / inside / path.name).symlink_to(path)
    (folder / "vllm" / file).unlink()
    (folder / "vllm" / file).write_text((real / file).read_text().replace(name, "renamed"))
    return python_path(folder)


@pytest.mark.parametrize(
    ("file", "name", "event"),
    [
        # The patch would go in without an error, and give twins one tag.
        ("compilation/decorators.py", "_compile_tag", Unsupported),
        ("multimodal/processing/context.py", "allowed_mm_limits", FeatureLost),
    ],
)
def test_a_name_that_has_moved_is_noticed_on_import(tmp_path, file, name, event):
    need_vllm()
    workspace = empty_workspace(tmp_path / "slot")
    variables = workspace.hooked(os.environ | with_renamed(tmp_path / "site", file, name))
    run(sys.executable, "-c", f"import vllm.{file[:-3].replace('/', '.')}", env=variables)
    (found,) = workspace.journal.events(Unsupported, FeatureLost)
    assert (type(found), name in found.message) == (event, True)
