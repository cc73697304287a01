from types import SimpleNamespace

from support.entries import empty_workspace
from warmstart_agent.supervisor.targets import HeadlessNode
from warmstart_agent.workspace.journal import (
    Event,
    Journal,
    MemoryProfiled,
    Spawned,
    Step,
    WarmedUp,
    WeightsBegun,
)


def test_a_line_is_read_once_it_is_whole_and_never_again(tmp_path):
    events, path = [Spawned(7, {"A": None}), WarmedUp(2)], tmp_path / "journal"
    journal = Journal(path)
    for event in events:
        journal.record(event)
    whole = path.read_bytes()
    path.write_bytes(whole[:-5])
    assert journal.events(Event) == events[:1]
    first_line = whole.index(b"\n")
    path.write_bytes(b"?" * first_line + whole[first_line:])
    assert (journal.events(Event), journal.events(Step)) == (events, events[1:])


def test_a_line_that_a_full_disk_cut_short_does_not_end_the_reading(tmp_path):
    (tmp_path / "journal").write_text('["WarmedUp", {"pi\n')
    journal, event = Journal(tmp_path / "journal"), WarmedUp(1)
    journal.record(event)
    assert journal.events(Event) == [event]


def test_a_workspace_that_is_reset_forgets_its_journal(tmp_path):
    workspace = empty_workspace(tmp_path / "slot")
    workspace.journal.record(WarmedUp(1))
    assert workspace.journal.events(Event)
    workspace.reset()
    assert workspace.journal.events(Event) == []


def test_a_headless_node_is_ready_when_its_last_worker_has_warmed_up(tmp_path):
    workspace = empty_workspace(tmp_path / "slot")
    node, found = HeadlessNode(SimpleNamespace(), workspace), []
    for event in (
        *(WeightsBegun(pid=pid) for pid in (1, 2)),
        *(MemoryProfiled(1, pid=pid) for pid in (1, 2)),
        WarmedUp(1, pid=2, at=5),
        WarmedUp(1, pid=1, at=6),
    ):
        workspace.journal.record(event)
        found.append(node.ready_at(None))
    assert found == [None] * 5 + [6]
