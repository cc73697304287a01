import math
from dataclasses import replace

import pytest

from warmstart_agent.answers import EAGER_TOLERANCE, Answers, disagreement

STEPS = [{"7": -0.5, "8": -3.0}, {"3": -1.0, "4": -1.02}, {"5": -0.1, "6": -4.0}]
RIGHT = Answers([1, 2, 3], [-2.0, -4.0], [7, 3, 5], STEPS)


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_logprobs": [-2.05, -3.9]},
        {"tokens": [7, 4, 9], "top_logprobs": [STEPS[0], {"4": -1.0, "3": -1.03}, {"9": -2.0}]},
    ],
    ids=["drift", "near-tie"],
)
def test_rounding_passes(change):
    assert disagreement(replace(RIGHT, **change), RIGHT, EAGER_TOLERANCE) is None


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_logprobs": [-9.0, -4.0]},
        {"prompt_logprobs": [math.nan, -4.0]},
        {"tokens": [7, 0, 0], "top_logprobs": [STEPS[0], {"0": -1.0, "1": -1.0}, STEPS[2]]},
        {"tokens": [7], "top_logprobs": STEPS[:1]},
    ],
    ids=["prompt", "nan", "only-decoding-is-wrong", "short"],
)
def test_garbage_is_caught(change):
    assert disagreement(replace(RIGHT, **change), RIGHT, EAGER_TOLERANCE)


def test_vectors_compare_by_their_relative_distance():
    right = Answers(vector=[30.0, 40.0])
    assert disagreement(Answers(vector=[30.5, 39.5]), right, EAGER_TOLERANCE) is None
    assert disagreement(Answers(vector=[0.0, 0.0]), right, EAGER_TOLERANCE)
