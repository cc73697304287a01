"""Every rule of the ladder, as a table."""

import json
from dataclasses import replace

import pytest

from warmstart_agent.engine.answers import Answers
from warmstart_agent.supervisor import ladder
from warmstart_agent.supervisor.history import History
from warmstart_agent.supervisor.ladder import Failure, Kind, Rung
from warmstart_core.store.verdicts import QUARANTINE_SECONDS

SERVER, PROGRAM, NODE, TRIAL = Kind
CRASH = Failure(Rung.EVERYTHING, "crashed", entry="e", had_weights=True)
MISS = replace(CRASH, entry="")
HUB = Failure(Rung.EVERYTHING, "got a 429")
KILL = replace(MISS, was_killed=True)
FURTHER = replace(KILL, made_progress=True)

# What fails in turn; then the rung after each, with a mark where the agent exits first.
TABLE = {
    "a bad entry": (SERVER, [CRASH, CRASH], "1 2"),
    "a broken vLLM": (SERVER, [CRASH, CRASH, MISS], "1 2 3"),
    "a bad entry, then bad luck": (SERVER, [CRASH, CRASH, HUB, HUB], "1 2 2 3"),
    "the same end, at another stage": (
        SERVER,
        [CRASH, CRASH, replace(MISS, had_weights=False)],
        "1 2 2",
    ),
    "a miss gets a second chance": (SERVER, [HUB, MISS], "1 3"),
    "and so does one that was killed before": (SERVER, [KILL, HUB, HUB], "0x 1 3"),
    "leftovers are dropped": (SERVER, [replace(KILL, had_leftovers=True)] * 2, "0x 1x"),
    "so are early processes": (SERVER, [replace(KILL, had_early_processes=True)] * 2, "0x 1x"),
    "killed twice with nothing to drop": (SERVER, [KILL, KILL], "0x 3x"),
    "killed with an entry": (SERVER, [replace(CRASH, was_killed=True)] * 2, "1 2"),
    "the same, but it got further": (SERVER, [replace(FURTHER, entry="e")], "0x"),
    "tries that get further are capped": (SERVER, [FURTHER] * 10, "0x " * 9 + "3x"),
    "and do not use up the one that is free": (SERVER, [FURTHER, KILL, KILL], "0x 0x 3x"),
    "progress alone is no kill": (SERVER, [replace(MISS, made_progress=True)], "1"),
    "the weights did not come": (SERVER, [replace(CRASH, lost_weights=True)], "3"),
    "it could not be checked": (SERVER, [replace(CRASH, was_unchecked=True), HUB], "2 2"),
    "a program with a bad entry": (PROGRAM, [CRASH, MISS, MISS], "2x 2x 3x"),
    "a program that fails under the hook": (PROGRAM, [MISS, MISS], "0x 3x"),
    "a program with bad luck": (PROGRAM, [replace(HUB, entry="e")] * 2, "0x 2x"),
    "a program with leftovers": (PROGRAM, [replace(CRASH, had_leftovers=True), CRASH], "1x 2x"),
    "a program is not sent to stock": (PROGRAM, [replace(HUB, lost_weights=True)], "0x"),
    "a node": (NODE, [MISS] * 3, "1x 2x 3x"),
    "a node that gets further": (NODE, [FURTHER] * 10, "0x " * 9 + "1x"),
    "a node that could not be checked": (NODE, [replace(CRASH, was_unchecked=True)], "2x"),
    "a trial": (TRIAL, [CRASH, CRASH], "1 1x"),
}


def descent(kind, failures):
    """Each failure is put on the rung that the ladder chose."""
    so_far = []
    for failure in failures:
        so_far.append(replace(failure, rung=ladder.next_rung(so_far, kind)))
        yield list(so_far)


@pytest.mark.parametrize(("kind", "failures", "expected"), TABLE.values(), ids=TABLE)
def test_the_next_rung(kind, failures, expected):
    found = [
        f"{ladder.next_rung(past, kind):d}" + "x" * (not ladder.tries_again_in_place(past, kind))
        for past in descent(kind, failures)
    ]
    assert found == expected.split()


def test_the_table_uses_every_rule():
    steps = ((one, kind) for kind, rows, _ in TABLE.values() for one in descent(kind, rows))
    assert {ladder.rule_for(*step).name for step in steps} == {one.name for one in ladder.RULES}


def answers(token):
    return Answers(tokens=[token], top_logprobs=[{str(token): -0.1, "0": -9.0}])


EARLY, WRONG = replace(CRASH, had_weights=False), replace(CRASH, wrong_answers=answers(9))


@pytest.mark.parametrize(
    ("failures", "now", "suspect", "blamed", "for_wrong_answers"),
    [
        ([CRASH, CRASH], 7, "e", True, False),
        ([CRASH, CRASH, HUB], 7, "e", True, False),
        ([WRONG, WRONG], 7, "e", True, True),
        ([WRONG, WRONG], 9, "", False, False),
        ([CRASH], 7, "e", False, False),
        ([EARLY, CRASH], 7, "e", False, False),
        ([CRASH, EARLY], 7, "e", False, False),
        ([replace(CRASH, entry="other"), CRASH], 7, "e", False, False),
        ([replace(FURTHER, entry="e"), replace(CRASH, was_unchecked=True)], 7, "", False, False),
        ([replace(FURTHER, entry="e"), CRASH], 7, "e", False, False),
        ([replace(WRONG, was_unchecked=True)], 7, "e", False, False),
    ],
)
def test_an_entry_is_blamed_only_if_it_failed_in_use_on_two_rungs(
    failures, now, suspect, blamed, for_wrong_answers
):
    *_, so_far = descent(SERVER, failures)
    found = ladder.judge(so_far, answers(now))
    assert (found.suspect, found.has_outdated_answers) == (suspect, now == 9)
    assert (bool(found.blame), bool(found.blame and found.blame.is_for_wrong_answers)) == (
        blamed,
        for_wrong_answers,
    )
    assert not blamed or (found.blame.entry, "crashed with entry e" in found.blame.why) == (
        "e",
        True,
    )


def test_a_history_is_for_one_launch_key_and_one_day(tmp_path):
    History("key", failures=[WRONG]).write(file := tmp_path / "history.json")
    assert (History.read(file, "key").failures, History.read(file, "other").failures) == (
        [WRONG],
        [],
    )
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored | {"written": stored["written"] - QUARANTINE_SECONDS}))
    assert History.read(file, "key").failures == []
