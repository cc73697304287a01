"""The agent runs in anyone's image, and changes nothing unless it is asked to."""

import ast
import subprocess
import sys
from importlib.metadata import distribution

from support.paths import ROOT, STANDIN, WARMSTART

OURS = ("warmstart_agent", "warmstart_core")


def test_the_agent_imports_only_the_standard_library_and_what_vllm_installs():
    imported = set()
    for source in (path for one in OURS for path in ROOT.glob(f"cachesvc/{one}/**/*.py")):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert packages == {*OURS, "torch", "vllm", "yaml"}


def test_the_init_containers_copy_runs_with_no_packages_installed(tmp_path):
    subprocess.run([WARMSTART, "install", tmp_path], check=True)
    command = [sys.executable, "-S", tmp_path, "run", "--", "echo", "hello"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "hello\n"


def test_outside_our_commands_vllm_stays_stock():
    assert [point.group for point in distribution("vllm-warmstart").entry_points] == [
        "console_scripts"
    ]
    code = "import sys, vllm.plugins; print([name for name in sys.modules if 'warmstart' in name])"
    done = subprocess.run([sys.executable, "-c", code], cwd=STANDIN, capture_output=True)
    assert done.stdout == b"[]\n"
