import sys
from pathlib import Path

from support.entries import files_in, workspace_with
from warmstart_agent.workspace import leftovers


def test_only_finished_kernels_of_our_own_are_kept(tmp_path):
    library = Path(sys.executable).read_bytes()
    kept = {"inductor/ab/whole.so": library, "triton/A/k.cubin": b"k"}
    dropped = {
        "inductor/ab/half.so": library[: len(library) // 2],
        "inductor/ab/empty.so": b"",
        "graphs/a.1/function": b"",
        "triton/B/tmp.1/k.cubin": b"",
        "triton/C/restored": b"",
    }
    workspace = workspace_with(tmp_path / "slot", kept | dropped)
    workspace.stamp.write_text("key")
    workspace.ledger.note("restored", {"triton": {"C/restored"}})
    leftovers.set_aside(workspace, "key")
    workspace.reset()
    leftovers.set_aside(workspace, "key")  # killed again, before they were brought back
    leftovers.bring_back(workspace, "key")
    assert files_in(workspace) == kept
