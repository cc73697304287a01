"""Adding to an entry."""

import uuid

import pytest

from support.entries import KEY, draft_of, empty_workspace, files_in
from warmstart_agent.transfer.additions import Additions
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace.artifacts import Artifact, Identity
from warmstart_core.store.address import open_store

pytestmark = pytest.mark.usefixtures("quick_packing")

FIRST = {"triton/k": b"k", "torch-extensions/a/source": b"a"}


@pytest.fixture
def pod(tmp_path):
    store = open_store(str(tmp_path / "store"), "default")
    draft_of(tmp_path / "first", FIRST).having(checks=["restored"]).publish(store, 30)

    class Pod:
        def __init__(self):
            self.workspace = empty_workspace(tmp_path / uuid.uuid4().hex)
            self.restoration = restore(store, KEY.digest, self.workspace, 30)
            self.additions = Additions(store, self.workspace, 30, self.restoration)

        def add(self, kind="triton", name=None):
            if name:
                (self.workspace.root / kind / name).write_bytes(b"new")
            parent = store.lookup(KEY.digest)
            if lacking := self.additions.lacking(parent, {kind: {name} if name else set()}):
                (draft := self.additions.pack(parent, lacking, [])).publish(store, 30)
                self.additions.note_published(draft)
                return draft.manifest
            return None

        def compile(self):
            signature = {"tag": "backbone", "prefix": "model", "rank": 0}
            Artifact.new(self.workspace.graphs, Identity(**signature)).seal(signature)

    return Pod


@pytest.mark.parametrize("kind", ["triton", "torch-extensions"])
def test_replicas_add_up_and_none_sends_what_another_has(pod, kind):
    one, other, third = pod(), pod(), pod()
    assert (bool(one.add(kind, "one")), bool(other.add(kind, "two"))) == (True, True)
    assert third.add(kind, "one") is None
    assert files_in(pod().workspace).keys() >= {*FIRST, f"{kind}/one", f"{kind}/two"}


def test_many_additions_are_joined_into_one_blob_again(pod):
    pods = [pod(), pod()]
    counts = [len(pods[number % 2].add(name=f"k{number}").blobs) for number in range(20)]
    assert (max(counts), counts[-1]) == (17, 6)
    assert len(pod().workspace.ledger.of("restored")["triton"]) == 21


def test_a_graph_is_added_once_and_is_not_passed_off_as_verified(pod):
    one, other = pod(), pod()
    one.compile()
    other.compile()
    child = one.add()
    assert (len(child.graphs), child.checks, child.is_protected) == (1, ["served"], True)
    assert other.add() is None
    (another_fact := pod()).compile()
    assert len(another_fact.add().graphs) == 2
