"""Whose prewarm Job may run now. Each takes a GPU that a serving pod might want."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from warmstart_operator.kube.work_queue import Key


@dataclass(frozen=True)
class Claim:
    owner: Key
    job: str
    work: str = ""  # equal for two Jobs of a namespace if either's entry would do for the other
    holder: str = ""
    is_urgent: bool = False  # pods wait for it

    @property
    def key(self) -> Key:
        return self.owner[0], self.job


class Turns:
    def __init__(
        self,
        most: int,
        wake: Callable[[Key], None],
        find_running: Callable[[], Iterable[Claim]] = tuple,
    ) -> None:
        """With `most` at 0, any number may run."""
        self._most, self._wake, self._find_running = most, wake, find_running
        self._lock, self._knows_all = threading.Lock(), False
        self._running: dict[Key, Claim] = {}
        self._waiting: dict[Key, tuple[Claim, float]] = {}  # and since when
        self._done_by: dict[Key, Claim] = {}
        self._refused: set[Key] = set()  # the owners whose pods a quota keeps out

    def forget_all(self) -> None:
        """Another replica may have started Jobs."""
        with self._lock:
            self._knows_all, self._running, self._waiting = False, {}, {}

    def queued(self) -> int:
        return len(self._waiting)

    def why_wait(self, claim: Claim) -> str:
        """Empty if its Job may be made, and then it has the turn."""
        with self._lock:
            if not self._knows_all:
                self._running = {one.key: one for one in self._find_running()} | self._running
                self._knows_all = True
            self._running.pop(claim.key, None)
            self._waiting[claim.key] = (
                claim,
                self._waiting.get(claim.key, (claim, time.monotonic()))[1],
            )
            if not (why := self._obstacles().get(claim.key, "")):
                self._running[claim.key] = self._waiting.pop(claim.key)[0]
            return why

    def may_go_on(self, claim: Claim) -> bool:
        """Of a Job that is there."""
        with self._lock:
            self._running[claim.key] = claim
            return not self._must_give_way(claim)

    def done_by(self, claim: Claim) -> Claim | None:
        """The equal Job that has passed while this one waited."""
        with self._lock:
            return self._done_by.pop(claim.key, None)

    def passed(self, claim: Claim) -> None:
        with self._lock:
            for other, _ in list(self._waiting.values()):
                if _is_equal(other, claim):
                    self._done_by[other.key] = claim
                    del self._waiting[other.key]
                    self._wake(other.owner)

    def keep_only(self, owner: Key, jobs: set[str], is_refused: bool) -> None:
        """After each reconcile: the owner's Jobs that still run or wait."""
        with self._lock:
            before = len(self._running), len(self._waiting), owner in self._refused
            gone = [one.key for one in self._claims() if one.owner == owner and one.job not in jobs]
            for key in gone:
                self._running.pop(key, None)
                self._waiting.pop(key, None)
            self._refused = self._refused | {owner} if is_refused else self._refused - {owner}
            if before != (len(self._running), len(self._waiting), is_refused):
                self._wake_those_affected()

    def _claims(self) -> list[Claim]:
        return [*self._running.values(), *(claim for claim, _ in self._waiting.values())]

    def _wake_those_affected(self) -> None:
        obstacles = self._obstacles()
        for claim in self._claims():
            is_waiting = claim.key in self._waiting
            if claim.key not in obstacles if is_waiting else self._must_give_way(claim):
                self._wake(claim.owner)

    def _must_give_way(self, claim: Claim) -> bool:
        """Priority frees a node, but no quota."""
        return not claim.is_urgent and any(one[0] == claim.owner[0] for one in self._refused)

    def _obstacles(self) -> dict[Key, str]:
        """For each that must go on waiting. Rollouts go first, and then the longest wait."""
        ahead, found = list(self._running.values()), {}
        for claim, _ in sorted(
            self._waiting.values(), key=lambda one: (not one[0].is_urgent, one[1])
        ):
            others = sum(not one.is_urgent for one in ahead)
            is_full = len(ahead) >= self._most or (
                not claim.is_urgent and others >= max(self._most - 1, 1)
            )
            if twin := next((one for one in ahead if _is_equal(one, claim)), None):
                found[claim.key] = f"it waits for Job {twin.job}, which does the same work"
            elif self._must_give_way(claim):
                found[claim.key] = "it waits while a quota keeps serving pods out of this namespace"
            elif self._most and is_full:
                found[claim.key] = "it waits for its turn, under prewarm.maxConcurrent of the chart"
            else:
                ahead.append(claim)
        return found


def _is_equal(one: Claim, other: Claim) -> bool:
    return (one.owner[0], one.work) == (other.owner[0], other.work)
