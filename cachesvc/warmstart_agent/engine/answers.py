"""What a server answered to the fixed requests, and whether two servers agree."""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass, field, replace
from statistics import fmean

# The least limits on the mean distance between log-probabilities. Kernels that round alike in every
# batch show no noise, yet differ from other kernels. docs/concepts/prewarm.md has figures.
SAME_CODE_TOLERANCE = 0.05
EAGER_TOLERANCE = 0.3
_TIMES_THE_NOISE = 4


@dataclass(frozen=True)
class Answers:
    prompt: list[int] = field(default_factory=list)
    prompt_logprobs: list[float] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)  # the greedy continuation
    top_logprobs: list[dict[str, float]] = field(default_factory=list)  # at each of its steps
    vector: list[float] = field(default_factory=list)  # a pooling model's output
    transcripts: list[str] = field(default_factory=list)  # of several sounds
    noise: float = 0.0  # how far this server's answers moved when it was asked in other ways
    others: dict[str, "Answers"] = field(default_factory=dict)  # as to an image, or by an adapter

    def __str__(self) -> str:
        also = f", and {', '.join(self.others)}" if self.others else ""
        if self.vector:
            return f"a vector that begins {[round(value, 4) for value in self.vector[:3]]}{also}"
        if self.transcripts:
            return f"the transcript {self.transcripts[0]!r}{also}"
        return f"prompt {self.prompt} -> tokens {self.tokens}{also}"


def limit(reference: Answers, least: float) -> float:
    """Only the reference's noise counts: a broken server's would excuse its faults."""
    return max(least, _TIMES_THE_NOISE * reference.noise)


def disagreement(tested: Answers, reference: Answers, least: float) -> str | None:
    """How the two differ by more than rounding does, if they do."""
    if _shape(tested) != _shape(reference):
        return "the answers have different shapes"
    allowed = limit(reference, least)
    for what, distance in distances(tested, reference).items():
        if not distance <= allowed:  # written so that NaN fails
            return f"{what} differ by {distance:.3g}, and rounding explains at most {allowed:.3g}"
    return None


def far_apart(tested: Answers, reference: Answers) -> str | None:
    """As `disagreement`, over the part that both have, and with room for other kernels."""
    pair = _common_parts(tested, reference)
    return disagreement(*pair, EAGER_TOLERANCE) if pair else None


def are_comparable(one: Answers, other: Answers) -> bool:
    return _common_parts(one, other) is not None


def _common_parts(tested: Answers, reference: Answers) -> tuple[Answers, Answers] | None:
    steps = min(len(tested.tokens), len(reference.tokens))
    is_scored = bool(tested.prompt_logprobs and reference.prompt_logprobs)
    first, second = (
        replace(
            one,
            prompt_logprobs=one.prompt_logprobs if is_scored else [],
            tokens=one.tokens[:steps],
            top_logprobs=one.top_logprobs[:steps],
            others={},
        )
        for one in (tested, reference)
    )
    return (first, second) if _shape(first) == _shape(second) else None


def noise(first: Answers, repeats: Iterable[Answers]) -> float:
    alike = (repeat for repeat in repeats if _shape(repeat) == _shape(first))
    found = (d for repeat in alike for d in _distances(first, repeat, math.inf).values())
    return max(filter(math.isfinite, found), default=0.0)


def distances(tested: Answers, reference: Answers) -> dict[str, float]:
    tie = limit(reference, 0)
    found = _distances(tested, reference, tie)
    for name, other in reference.others.items():
        inner = _distances(tested.others[name], other, tie)
        found |= {f"with {name}, {what}": distance for what, distance in inner.items()}
    return found


def _distances(first: Answers, second: Answers, tie: float) -> dict[str, float]:
    if first.vector:
        length = math.hypot(*second.vector) or 1.0
        return {"the output vectors": math.dist(first.vector, second.vector) / length}
    if first.transcripts:  # they come without probabilities, and a near tie may change a few
        pairs = zip(first.transcripts, second.transcripts, strict=True)
        return {"most transcripts": math.inf if fmean(a != b for a, b in pairs) > 0.5 else 0.0}
    scored = zip(first.prompt_logprobs, second.prompt_logprobs, strict=True)
    return {
        "the fixed text's log-probabilities": _mean([abs(one - other) for one, other in scored]),
        "the generated tokens' log-probabilities": _mean(_step_distances(first, second, tie)),
    }


def _step_distances(first: Answers, second: Answers, tie: float) -> list[float]:
    """Decoding runs other graphs than a prompt does. Steps compare until a near tie parts them."""

    def height(top: dict[str, float], token: int) -> float:
        """If all the likeliest tokens lie within the noise, one that is not listed may too."""
        lowest = min(top.values())
        return top.get(str(token), lowest if max(top.values()) - lowest < tie else -math.inf)

    found: list[float] = []
    steps = zip(first.tokens, second.tokens, first.top_logprobs, second.top_logprobs, strict=True)
    for token, other_token, top, other_top in steps:
        if token != other_token and len(top) == 1:  # with no runners-up, only the heights compare
            return [*found, abs(top[str(token)] - other_top[str(other_token)])]
        found.append(
            fmean(abs(height(top, t) - height(other_top, t)) for t in (token, other_token))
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
        answers.transcripts,
    )
    others = {name: _shape(other) for name, other in answers.others.items()}
    return (answers.prompt, *map(len, lists), others)


def _mean(values: list[float]) -> float:
    return fmean(values) if values else 0.0
