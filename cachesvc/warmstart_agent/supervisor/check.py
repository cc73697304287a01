"""The check after a hit: whether a server that runs restored code answers as it should."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from warmstart_agent.engine.answers import (
    SAME_CODE_TOLERANCE,
    Answers,
    are_comparable,
    disagreement,
    far_apart,
)
from warmstart_agent.engine.client import WrongAnswerError
from warmstart_core.formats.manifest import Manifest
from warmstart_core.util.digests import digest
from warmstart_core.util.log import say
from warmstart_core.util.records import from_json

_EARLIER_ANSWERS = 15  # checkpoints at one path, and a plugin's settings, share a launch key


def check_answers(answers: Answers, entry: Manifest, fingerprints: Callable[[], list[str]]) -> None:
    """Raises WrongAnswerError. The weights are read last, so a sound start need not wait for it."""
    latest = _read(entry.answers)
    if are_comparable(answers, latest):
        if not far_apart(answers, latest):
            return
    elif not entry.weights:  # the first release asked other questions
        return
    weights = fingerprints()
    own = (record for name, record in entry.records.items() if name.partition("+")[0] in weights)
    if problems := [far_apart(answers, _read(record)) for record in own]:
        if all(problems):
            raise WrongAnswerError(f"answered otherwise than recorded ({problems[-1]})", answers)
    elif not entry.is_verified:
        message = "had other weights than those of the recorded answers, which no prewarm verified"
        raise WrongAnswerError(message, answers, is_proven=False)


def confirms(answers: Answers, entry: Manifest) -> bool:
    """Whether they pass the check in a new process that the entry's prewarm left out."""
    recorded = replace(_read(entry.answers), others={})  # a pod asks for less
    if problem := disagreement(answers, recorded, SAME_CODE_TOLERANCE):
        say(f"entry {entry.id} stays unverified: {problem}")
    return not problem


def earlier_answers(entry: Manifest, weights: str) -> dict[str, Any]:
    """For a successor that keeps its graphs, and has a new answer for these weights."""
    kept = {
        f"{name}+{digest(record)[:8]}" if name == weights else name: record
        for name, record in entry.records.items()
    }
    return dict(list(kept.items())[-_EARLIER_ANSWERS:])


def _read(recorded: object) -> Answers:
    try:
        return from_json(Answers, recorded)
    except ValueError:  # recorded by another release
        return Answers()
