import os
import pty
import select
import subprocess

import pytest

from support.needs import need_programs
from support.paths import WARMSTART

TYPED = {
    "warmstart exp": "warmstart explain",
    "warmstart cache ver": "warmstart cache verify",
    "warmstart cache gc --dry": "warmstart cache gc --dry-run",
    "warmstart run --work": "warmstart run --work-dir",
    "warmstart report sta": "warmstart report start.json",
}


@pytest.mark.parametrize("shell", [["bash", "--norc"], ["zsh", "-f"]], ids=["bash", "zsh"])
def test_tab_completes_commands_options_and_files(tmp_path, shell):
    need_programs(shell[0])
    (tmp_path / "start.json").touch()
    ours, theirs = pty.openpty()
    path = f"{os.path.dirname(WARMSTART)}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm", "EDITOR": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(
        ["setsid", "--ctty", *shell, "-i"], env=variables, cwd=tmp_path, **streams
    )

    def type_in(line):
        os.write(ours, f"{line}; echo $((6 * 7))END\n".encode())
        seen = b""
        while b"42END" not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)

    try:
        type_in(f"source <(warmstart completion {shell[0]})")
        for typed in TYPED:  # Ctrl-A and Ctrl-E go to the ends of the line
            type_in(f"{typed}\t\x01echo \x05 >>completed")
    finally:
        process.kill()
        process.wait()
    assert (tmp_path / "completed").read_text().splitlines() == list(TYPED.values())
