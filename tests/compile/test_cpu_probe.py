import os
import sys

from devkit.local import run
from support.entries import empty_workspace
from support.needs import need_vllm

PROBING_AT_ONCE = """
import time
from concurrent.futures import ThreadPoolExecutor
from torch._inductor import cpu_vec_isa

probed = []
cpu_vec_isa.VecISA.check_build = lambda isa, code: probed.append((isa, code)) or not time.sleep(0.5)
with ThreadPoolExecutor(4) as threads:
    list(threads.map(lambda _: cpu_vec_isa.valid_vec_isa_list(), range(4)))
print(len(probed), len({(id(isa), code) for isa, code in probed}))
"""


def test_threads_that_load_pieces_do_not_probe_the_cpu_at_once(tmp_path):
    need_vllm()
    workspace = empty_workspace(tmp_path / "work")
    said = run(sys.executable, "-c", PROBING_AT_ONCE, env=workspace.hooked(os.environ))
    probes, distinct = map(int, said.split())
    assert probes == distinct > 0
