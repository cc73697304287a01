"""What `warmstart run` does once vLLM has served: report, publish, and publish again for news."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache, partial

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.child import unless_interrupted
from warmstart_agent.engine.client import RequestError
from warmstart_agent.report.outcome import late_files
from warmstart_agent.report.sending import Reporter
from warmstart_agent.settings import CacheMode
from warmstart_agent.supervisor.check import earlier_answers
from warmstart_agent.supervisor.start import Start
from warmstart_agent.transfer.additions import Additions
from warmstart_agent.transfer.outage import OUTAGES, give_back_kernels, local_store
from warmstart_agent.transfer.pack import Draft, pack
from warmstart_agent.transfer.restore import check_cpu, look_up
from warmstart_agent.transfer.usage import usage_of
from warmstart_agent.workspace.kinds import NOT_COMPILED
from warmstart_agent.workspace.ledger import RESTORED, SHARED, TAKEN, Files
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.report import Outcome
from warmstart_core.store import ANSWER_SECONDS, SEARCH_SECONDS
from warmstart_core.store.entries import check_replaceable
from warmstart_core.util.deadline import Task, within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import say
from warmstart_core.util.retry import retrying

_ANSWER_FIRST_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 600  # a try that fails late has packed the entry, beside a serving vLLM


class _TurnTakenError(CacheError):
    pass


class Publisher:
    """It publishes a whole entry only where the key has none that it can use. Otherwise it adds."""

    def __init__(self, start: Start, answers: Callable[[], Answers]) -> None:
        """`answers` shows that the start serves. It is called once, and only to publish."""
        self._start, self._answers, self._id = start, cache(answers), uuid.uuid4().hex
        self._settings, self._workspace = start.launch.settings, start.workspace
        self._key, self._report = start.launch.key, start.report()
        restoration, self._ledger = start.restorer.restoration, start.workspace.ledger
        self._held = start.own_entry  # what our files came from, or went into
        self._additions = Additions(
            self._settings.store, self._workspace, self._settings.transfer_timeout, restoration
        )
        inventory, late = self._workspace.inventory(), late_files(self._workspace)
        self._at_start = {kind: files - late.get(kind, set()) for kind, files in inventory.items()}
        self._has_first_news = start.has_news(self._report)
        self._offered = self._ledger.of(RESTORED) if self._has_first_news else self._at_start
        self._is_kept, self._is_over = False, threading.Event()
        self.is_behind = False  # the last try failed, and another may not
        self.reporter = Reporter(self._settings, self._report)

    def publish_first(self, is_wanted: Callable[[], bool]) -> None:
        try:
            self._publish_first(is_wanted)
        finally:
            self._is_over.set()

    def finish(self) -> None:
        """For the main thread, once vLLM has ended. A second signal cuts it short."""
        with suppress(InterruptedError):
            if unless_interrupted(partial(self._is_over.wait, self._settings.transfer_timeout)):
                return
        say("not published: vLLM was stopped before the upload had ended")

    def _publish_first(self, is_wanted: Callable[[], bool]) -> None:
        self.reporter.announce()
        if self._has_first_news and self._settings.mode is CacheMode.READ_WRITE and os.isatty(2):
            # Whoever waits at a terminal may stop the server as soon as we say that it is ready.
            Task(self._answers).wait(_ANSWER_FIRST_SECONDS)
        say(str(self._report))
        if send_verdict := self._start.send_verdict:
            with suppress(CacheError):
                retrying(send_verdict, is_wanted, _LONGEST_PAUSE_SECONDS)
        if self._report.reason in OUTAGES or self._report.outcome is Outcome.BYPASS:
            self._keep_locally()
        if self._has_first_news:
            self._publish(is_wanted)

    def publish_news(self, is_wanted: Callable[[], bool]) -> bool:
        """Kernels that were compiled for users' requests. Returns whether there were any."""
        self._count_late_files()
        is_writer = self._settings.mode is CacheMode.READ_WRITE
        if not is_writer or self._report.outcome is Outcome.BYPASS:
            return False
        if not (self.is_behind or self._news()):
            return False
        self._publish(is_wanted)
        return True

    def _count_late_files(self) -> None:
        counts = {kind: len(files) for kind, files in late_files(self._workspace).items()}
        if counts != self._report.late_files:
            self._report.late_files = counts
            self.reporter.write()

    def _news(self) -> Files:
        """Python goes on writing bytecode, which is worth a publish only at first."""
        found = self._ledger.without(self._workspace.inventory(), TAKEN)
        if not self._has_first_news:
            found = {kind: found[kind] for kind in found if kind not in NOT_COMPILED}
        news = {kind: files - self._offered.get(kind, set()) for kind, files in found.items()}
        return {kind: new for kind, new in news.items() if new}

    def _publish(self, is_wanted: Callable[[], bool]) -> None:
        self.is_behind, inventory = False, self._workspace.inventory()

        def again(error: CacheError) -> None:
            if error.reason is Reason.CACHE_UNAVAILABLE and not isinstance(error, _TurnTakenError):
                self._keep_locally()
            self._tell(error, "; trying again")

        try:
            draft = retrying(self._try, is_wanted, _LONGEST_PAUSE_SECONDS, again)
        except (CacheError, RequestError) as error:
            self._tell(error)
            if isinstance(error, CacheError) and error.is_transient:
                self.is_behind = True
                return
            if isinstance(error, CacheError) and error.reason is Reason.QUARANTINED:
                self._ledger.note(SHARED, inventory)
        else:
            self._held, self._report.published = draft.manifest, True
            self._report.message = self._report.message.partition("; not published")[0]
            self._ledger.note(SHARED, inventory := draft.files)
            self.reporter.write()
            say(f"published {draft}")
        finally:
            shutil.rmtree(self._workspace.outbox, ignore_errors=True)
        self._offered, self._has_first_news = inventory, False

    def _keep_locally(self) -> None:
        """Once, and only what has served."""
        if self._is_kept or self._start.restorer.restoration.is_local:
            return
        self._is_kept = True
        try:
            if self._report.outcome is not Outcome.BYPASS:
                store = local_store(self._settings.namespace)
                self._whole(None).publish(store, self._settings.transfer_timeout)
            give_back_kernels(self._workspace)
        except (CacheError, RequestError, OSError) as error:
            say(f"could not keep what was compiled in vLLM's own folders: {cause(error)}")
        finally:
            shutil.rmtree(self._workspace.outbox, ignore_errors=True)

    def _tell(self, error: Exception, suffix: str = "") -> None:
        if not self._report.published:
            message = self._report.message.partition("; not published")[0]
            self._report.message = f"{message}; not published: {error}"
            self.reporter.write()
        say(f"not published: {error}{suffix}")

    def _try(self) -> Draft:
        if self._settings.mode is CacheMode.READ_ONLY:
            raise CacheError(Reason.DISABLED, "the cache mode is ReadOnly")
        self._choose()  # most of a crowd ends here, and never waits for a turn
        self._answers()
        with self._turn():
            draft = self._choose()()
            draft.publish(self._settings.store, self._settings.transfer_timeout)
        self._additions.note_published(draft)
        return draft

    @contextmanager
    def _turn(self) -> Iterator[None]:
        def lease(seconds: float) -> bool:
            ask = partial(self._settings.store.lease, self._key.digest, self._id, seconds)
            return within(SEARCH_SECONDS, "the request", ask)

        if not lease(2 * self._settings.transfer_timeout):  # packing takes time too
            raise _TurnTakenError(
                Reason.CACHE_UNAVAILABLE, "another start is publishing for this key"
            )
        try:
            yield
        finally:
            with suppress(CacheError):  # it runs out
                lease(0)

    def _choose(self) -> Callable[[], Draft]:
        """What to pack. Raises CacheError if there is nothing, or nothing that we may publish."""
        current, is_outdated = self._current(), self._start.judgement.has_outdated_answers
        if current is None or not self._can_add_to(current):
            return partial(self._whole, current)
        news = self._news()
        if self._held is None and not self._additions.graphs_for(current):
            # Another start compiled the same, and our kernels go with our own graphs.
            news = {kind: new - self._at_start.get(kind, set()) for kind, new in news.items()}
        lacking = self._additions.lacking(current, news)
        if lacking or (is_outdated and self._has_first_news):
            is_ours = current.namespace == self._settings.namespace
            return (
                partial(self._child, current, lacking) if is_ours else partial(self._own, current)
            )
        raise CacheError(Reason.RESTORED, f"entry {current.id} has all that this start built")

    def _current(self) -> Manifest | None:
        try:
            current = look_up(self._settings.store, [self._key.digest], ANSWER_SECONDS)
        except CacheError as error:
            if error.is_transient or error.reason is Reason.ACCESS_DENIED:
                raise
            if self._held is None:
                return None
            raise _withdrawn(self._held, str(error)) from None
        if self._held and not self._held.is_related_to(current):
            raise _withdrawn(self._held, f"entry {current.id} has replaced it")
        return current

    def _can_add_to(self, current: Manifest) -> bool:
        if current.id == self._start.restorer.restoration.damaged:
            return False
        with suppress(CacheError):
            check_cpu(current)
            if current.id != self._start.judgement.suspect:
                return True
        check_replaceable(current)
        return False

    def _whole(self, replaced: Manifest | None) -> Draft:
        start, restoration = self._start, self._start.restorer.restoration
        cold = start.cold_phases(self._report)
        draft = pack(self._workspace, self._key, self._settings.namespace, self._answers(), cold)
        is_repair = replaced is not None and replaced.id == restoration.damaged
        draft = draft.grown_from(restoration.origins).also_using(restoration.usage)
        return draft.having(
            weights=start.launch.fingerprints()[0],
            repairs=restoration.damaged if is_repair else "",
        )

    def _own(self, shared: Manifest) -> Draft:
        """Another namespace's entry cannot be added to, and may be removed under a child."""
        return self._whole(None).having(has_verified_part=bool(self._held) and shared.is_protected)

    def _child(self, parent: Manifest, lacking: Files) -> Draft:
        draft = self._additions.pack(parent, lacking, self._start.restorer.restoration.origins)
        draft = draft.also_using(usage_of(self._workspace.journal, self._key))
        if self._start.judgement.has_outdated_answers or self._start.is_new_variant:
            weights = self._start.launch.fingerprints()[0]
            earlier = earlier_answers(parent, weights)
            return draft.having(
                answers=asdict(self._answers()), weights=weights, earlier_answers=earlier
            )
        return draft


def _withdrawn(held: Manifest, why: str) -> CacheError:
    message = f"this start has the files of entry {held.id}, which must not come back: {why}"
    return CacheError(Reason.QUARANTINED, message)
