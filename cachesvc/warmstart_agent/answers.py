"""What a server answered to the fixed request, and whether two servers agree."""

import math
from collections.abc import Sized
from dataclasses import dataclass, field
from statistics import fmean

# Mean distance between log-probabilities. docs/prewarm.md has the drift that these leave room for.
SAME_CODE_TOLERANCE = 0.05
EAGER_TOLERANCE = 0.3


@dataclass(frozen=True)
class Answers:
    prompt: list[int] = field(default_factory=list)
    prompt_logprobs: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)  # the greedy continuation
    top_logprobs: list[dict[str, float]] = field(default_factory=list)  # at each of its steps
    vector: list[float] = field(default_factory=list)  # a pooling model's output

    def __str__(self) -> str:
        if self.vector:
            return f"a vector that begins {[round(value, 4) for value in self.vector[:3]]}"
        return f"prompt {self.prompt} -> tokens {self.tokens}"


def disagreement(first: Answers, second: Answers, tolerance: float) -> str | None:
    """How the two differ by more than rounding does, if they do."""
    if _shape(first) != _shape(second):
        return "the answers have different shapes"
    for what, distance in distances(first, second).items():
        if not distance <= tolerance:  # written so that NaN fails
            return f"{what} differ by {distance:.3g}, and rounding explains at most {tolerance}"
    return None


def distances(first: Answers, second: Answers) -> dict[str, float]:
    if first.vector:
        length = math.hypot(*second.vector) or 1.0
        return {"the output vectors": math.dist(first.vector, second.vector) / length}
    scored = zip(first.prompt_logprobs, second.prompt_logprobs, strict=True)
    return {
        "the fixed text's log-probabilities": _mean([abs(one - other) for one, other in scored]),
        "the generated tokens' log-probabilities": _mean(_step_distances(first, second)),
    }


def _step_distances(first: Answers, second: Answers) -> list[float]:
    """Decoding runs other graphs than a prompt does. Steps compare until a near tie parts them."""
    found: list[float] = []
    steps = zip(first.tokens, second.tokens, first.top_logprobs, second.top_logprobs, strict=True)
    for token, other_token, top, other_top in steps:
        if token != other_token and len(top) == 1:  # with no runners-up, only the heights compare
            return [*found, abs(top[str(token)] - other_top[str(other_token)])]
        found.append(
            fmean(
                abs(top.get(chosen, -math.inf) - other_top.get(chosen, -math.inf))
                for chosen in (str(token), str(other_token))
            )
        )
        if token != other_token:
            break
    return found


def _shape(answers: Answers) -> tuple[object, ...]:
    lists: tuple[Sized, ...] = (
        answers.prompt_logprobs,
        answers.tokens,
        answers.top_logprobs,
        answers.vector,
    )
    return (answers.prompt, *map(len, lists))


def _mean(values: list[float]) -> float:
    return fmean(values) if values else 0.0
