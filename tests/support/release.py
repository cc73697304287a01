"""The agent of an earlier release, from the repository's history."""

import tarfile

import pytest

from devkit.local import CheckError, run
from support.paths import ROOT

FIRST_RELEASE, LATEST_RELEASE = "9898c9a", "7530778"


def released(folder, tree):
    """Such as a commit, or COMMIT:FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        run("git", "-C", ROOT, "archive", "-o", folder / "old.tar", tree)
    except CheckError:
        pytest.skip(f"this checkout lacks {tree}: git fetch --unshallow")
    with tarfile.open(folder / "old.tar") as archive:
        archive.extractall(folder, filter="data")
    (folder / "old.tar").unlink()
    return folder


def released_agent(folder, release=FIRST_RELEASE):
    """A folder that `python3 FOLDER run ...` runs, as `warmstart install` made it."""
    released(folder, f"{release}:cachesvc")
    (folder / "__main__.py").write_bytes((folder / "warmstart_agent/__main__.py").read_bytes())
    return folder


def with_agent(folder, script, path):
    """The variables under which `warmstart` is this shell script."""
    folder.mkdir()
    (folder / "warmstart").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "warmstart").chmod(0o755)
    return {"PATH": f"{folder}:{path}"}
