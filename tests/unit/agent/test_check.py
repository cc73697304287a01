"""The check after a hit, and what else keeps restored code from the wrong start."""

from dataclasses import asdict, replace
from unittest.mock import Mock

import pytest

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.client import WrongAnswerError
from warmstart_agent.key import LaunchKey
from warmstart_agent.supervisor import launch
from warmstart_agent.supervisor.check import check_answers, confirms, earlier_answers
from warmstart_core.formats.manifest import Manifest


def answers(token, logprob=-0.1):
    return Answers(tokens=[token], top_logprobs=[{str(token): logprob, "0": -9.0}])


ENTRY = Manifest("e", "", "", {}, "", [], [], [], asdict(answers(7)), "", weights="w")


def test_a_pod_vouches_for_an_entry_only_if_it_answers_as_the_same_code_would():
    near = answers(7, -0.2)
    check_answers(near, ENTRY, lambda: ["w"])
    assert [confirms(one, ENTRY) for one in (answers(7), near, answers(9))] == [True, False, False]


def test_each_variant_keeps_its_answer_and_no_other_answer_passes():
    both = replace(ENTRY, answers=asdict(answers(8)), earlier_answers=earlier_answers(ENTRY, "w"))
    for token in (7, 8):
        check_answers(answers(token), both, lambda: ["w"])
    for token, weights, is_proven in ((9, "w", True), (7, "other", False)):
        with pytest.raises(WrongAnswerError) as wrong:
            check_answers(answers(token), both, lambda weights=weights: [weights])
        assert wrong.value.is_proven == is_proven


def test_kernels_on_a_disk_are_for_one_key_driver_and_cpu(monkeypatch):
    def stamp(inputs="a", driver="580.1", cpu="x"):
        monkeypatch.setattr(launch, "cpu", lambda: cpu)
        return launch.Launch.stamp.fget(Mock(key=LaunchKey({"model": inputs}, driver)))

    assert stamp() == stamp()
    assert len({stamp(), stamp(inputs="b"), stamp(driver="580.2"), stamp(cpu="y")}) == 4
