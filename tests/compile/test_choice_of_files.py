import json
import os
import sys

from devkit.local import run
from support.models import python_path
from support.needs import need_vllm
from support.paths import PROGRAMS, ROOT


def test_vllm_loads_from_our_folder_what_it_would_from_the_hub(tmp_path):
    need_vllm()
    variables = os.environ | python_path(ROOT / "hack")
    said = run(sys.executable, PROGRAMS / "choose_files.py", tmp_path, env=variables)
    results = json.loads(said.splitlines()[-1])
    assert (results["different"], results["same"] > 70) == ([], True)
