import math
from dataclasses import replace

import pytest

from warmstart_agent.engine.answers import EAGER_TOLERANCE, Answers, disagreement, noise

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


def test_the_limit_follows_the_noise_of_the_reference_alone():
    drifted = replace(RIGHT, prompt_logprobs=[-2.5, -4.5])
    measured = noise(RIGHT, [replace(RIGHT, prompt_logprobs=[-2.2, -3.8])])
    assert measured == pytest.approx(0.2)
    assert disagreement(drifted, RIGHT, EAGER_TOLERANCE)
    assert disagreement(drifted, replace(RIGHT, noise=measured), EAGER_TOLERANCE) is None
    assert disagreement(replace(drifted, noise=measured), RIGHT, EAGER_TOLERANCE)


def test_the_answer_to_an_image_counts_too():
    right = replace(RIGHT, others={"an image": Answers(vector=[1.0, 0.0])})
    wrong = replace(RIGHT, others={"an image": Answers(vector=[0.0, 1.0])})
    assert "with an image" in disagreement(wrong, right, EAGER_TOLERANCE)


def test_one_transcript_may_differ_but_not_most():
    right = Answers(transcripts=list("abcde"))
    assert disagreement(Answers(transcripts=list("abcdx")), right, EAGER_TOLERANCE) is None
    assert disagreement(Answers(transcripts=list("axxxx")), right, EAGER_TOLERANCE)
