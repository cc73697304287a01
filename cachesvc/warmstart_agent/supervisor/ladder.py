"""The recovery ladder: after each failed start, how much of Warmstart the next one uses.

Every decision is here, and nothing here has an effect. docs/contributing/recovery.md has the why.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from warmstart_agent.engine.answers import Answers, far_apart

MOST_TRIES = 10  # on one rung, however much each leaves for the next


class Rung(IntEnum):
    EVERYTHING = 0
    NO_EARLY_PROCESSES = 1
    NO_ENTRY = 2
    STOCK = 3


class Kind(Enum):
    SERVER = auto()
    PROGRAM = auto()  # it may have side effects, so each of its runs takes one step
    NODE = auto()  # it cannot start again alone, or tell its own failure from a peer's
    TRIAL = auto()  # one of a prewarm's checks, which would prove nothing on a lower rung


@dataclass(frozen=True)
class Failure:
    rung: Rung
    how: str
    was_killed: bool = False
    entry: str = ""  # the id of the one that was restored
    had_weights: bool = False  # restored kernels first run after that
    had_leftovers: bool = False
    made_progress: bool = False  # it left kernels that it did not begin with
    wrong_answers: Answers | None = None
    had_early_processes: bool = False  # or weights that it loaded as they came
    was_unchecked: bool = False  # it was stopped because it could not be checked
    lost_weights: bool = False  # the cache's, when vLLM was already counting on them

    @property
    def got_further(self) -> bool:
        return self.was_killed and self.made_progress

    def __str__(self) -> str:
        return f"vLLM {self.how}" + (f" with entry {self.entry}" if self.entry else "")


@dataclass(frozen=True)
class _Case:
    kind: Kind
    earlier: Sequence[Failure]
    last: Failure

    @property
    def here(self) -> list[Failure]:
        return [one for one in (*self.earlier, self.last) if one.rung is self.last.rung]

    @property
    def is_first_here(self) -> bool:
        return sum(not one.got_further for one in self.here) == 1

    @property
    def used_more_than_the_hook(self) -> bool:
        last = self.last
        had_entry = bool(last.entry) and self.kind is Kind.SERVER
        return had_entry or last.had_leftovers or last.had_early_processes

    @property
    def is_new_failure(self) -> bool:
        """Stock vLLM cannot tell chance from the hook's fault: it would serve after either."""
        way = (self.last.how, self.last.had_weights)
        return not self.last.was_killed and all(
            one.was_killed or (one.entry and (one.how, one.had_weights) != way)
            for one in self.earlier
        )


@dataclass(frozen=True)
class Rule:
    name: str
    holds: Callable[[_Case], object]
    then: Callable[[Rung], int]  # from the last rung


RULES = (
    Rule("a trial failed", lambda c: c.kind is Kind.TRIAL, lambda _: Rung.NO_EARLY_PROCESSES),
    Rule(
        "each rung with the hook would miss the weights alike",
        lambda c: c.kind is Kind.SERVER and c.last.lost_weights,
        lambda _: Rung.STOCK,
    ),
    Rule("it could not be checked", lambda c: c.last.was_unchecked, lambda _: Rung.NO_ENTRY),
    Rule(
        "it was killed, and gets further each time",
        lambda c: c.last.got_further and len(c.here) < MOST_TRIES,
        lambda rung: rung,
    ),
    Rule("a node failed", lambda c: c.kind is Kind.NODE, lambda rung: rung + 1),
    Rule(
        "it was killed once, with no entry",
        lambda c: c.is_first_here and c.last.was_killed and not c.last.entry,
        lambda rung: rung,
    ),
    Rule(
        "a program failed once, and ran no restored code",
        lambda c: (
            c.kind is Kind.PROGRAM and c.is_first_here and not (c.last.entry and c.last.had_weights)
        ),
        lambda rung: rung,
    ),
    Rule(
        "there is something to drop",
        lambda c: c.last.rung is Rung.EVERYTHING and c.used_more_than_the_hook,
        lambda _: Rung.NO_EARLY_PROCESSES,
    ),
    Rule("it had an entry", lambda c: c.last.entry, lambda _: Rung.NO_ENTRY),
    Rule(
        "a server's failure may have been chance",
        lambda c: c.kind is Kind.SERVER and c.is_new_failure,
        lambda rung: max(rung, Rung.NO_EARLY_PROCESSES),
    ),
    Rule("nothing is left", lambda _: True, lambda _: Rung.STOCK),
)


def rule_for(failures: Sequence[Failure], kind: Kind) -> Rule:
    case = _Case(kind, failures[:-1], failures[-1])
    return next(rule for rule in RULES if rule.holds(case))


def next_rung(failures: Sequence[Failure], kind: Kind) -> Rung:
    return Rung(rule_for(failures, kind).then(failures[-1].rung)) if failures else Rung.EVERYTHING


def tries_again_in_place(failures: Sequence[Failure], kind: Kind) -> bool:
    """Or else the agent exits. A compile that is killed ends as stock vLLM's would."""
    last = failures[-1]
    if kind is Kind.TRIAL:
        return len(failures) == 1
    return kind is Kind.SERVER and not (last.was_killed and (last.made_progress or not last.entry))


@dataclass(frozen=True)
class Blame:
    entry: str
    why: str
    is_for_wrong_answers: bool


@dataclass(frozen=True)
class Judgement:
    suspect: str = ""  # an entry that may be replaced
    blame: Blame | None = None  # and quarantined
    has_outdated_answers: bool = False  # the entry was sound, and its record was not


def judge(failures: Sequence[Failure], answers: Answers | None) -> Judgement:
    """Of the entry, once a start without it has given these answers."""
    *earlier, last = (one for one in failures if one.entry)
    if last.wrong_answers and answers and not far_apart(last.wrong_answers, answers):
        return Judgement(has_outdated_answers=True)
    if last.was_unchecked and not last.wrong_answers:
        return Judgement()
    alike = [one for one in earlier if one.entry == last.entry and one.rung < last.rung]
    if last.had_weights and any(one.had_weights for one in alike):
        why = f"{last}, twice, and started without it"
        return Judgement(last.entry, Blame(last.entry, why, bool(last.wrong_answers)))
    return Judgement(last.entry)
