import os
import shutil
import sys

import pytest

from devkit.local import CheckError
from devkit.starts import Starter


@pytest.mark.full
def test_a_start_that_fails_for_want_of_ld_says_so_last(tiny, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for tool in ("g++", "gcc", "as", "openssl", "lscpu", "sh"):
        (tools / tool).symlink_to(shutil.which(tool))
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{tools}"}
    with pytest.raises(CheckError) as failure:
        Starter(tmp_path, tiny, variables=path).run(tmp_path / "cache")
    assert str(failure.value).splitlines()[-1].endswith("ld, is missing: install binutils")
