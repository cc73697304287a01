import os
import shutil
import sys

import pytest

from devkit.local import TOOLS, run
from support.paths import ROOT

WHEELS = TOOLS.with_name("wheels")


@pytest.fixture(autouse=True, scope="package")
def _no_index():
    if not WHEELS.is_dir():
        pytest.skip("there are no wheels to install from: run hack/setup")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_NO_INDEX", "1")
        patch.setenv("PIP_FIND_LINKS", str(WHEELS))
        yield


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    """What a commit of the working tree would hold."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for words in (["init"], ["add", "."], ["commit", "-mtest"]):
        run(*git, *words, cwd=copy, env=plain)
    return copy


@pytest.fixture(scope="package")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))
