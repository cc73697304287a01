import os
import shutil
import sys

from devkit.local import run
from support.entries import KEY, empty_workspace
from support.needs import need_vllm
from support.paths import PROGRAMS
from warmstart_agent.engine.answers import Answers
from warmstart_agent.transfer.pack import pack
from warmstart_agent.transfer.restore import restore
from warmstart_core.store.address import open_store


def test_a_restored_kernel_is_neither_compiled_nor_tuned_again_under_another_path(tmp_path):
    def work_done(workspace):
        return run(
            sys.executable, PROGRAMS / "compile_triton.py", env=os.environ | workspace.variables()
        )

    need_vllm()
    store = open_store(str(tmp_path / "store"), "default")
    old, new = empty_workspace(tmp_path / "old"), empty_workspace(tmp_path / "new")
    assert work_done(old) == "compiled\ntuned\n"
    pack(old, KEY, "default", Answers()).publish(store, 60)
    shutil.rmtree(old.slot)
    restore(store, KEY.digest, new, 60)
    assert work_done(new) == "cached\n"
