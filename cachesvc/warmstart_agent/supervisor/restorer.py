"""Filling one attempt's workspace while vLLM imports: an entry, then the kernels at hand."""

import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from warmstart_agent.engine.command import rank_counts
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.transfer.by_signature import SignatureLookup
from warmstart_agent.transfer.explain_miss import Explanation, explain_absence
from warmstart_agent.transfer.outage import OUTAGES, local_store
from warmstart_agent.transfer.restore import Restoration, look_up, mix_in, restore, take_first_files
from warmstart_agent.transfer.usage import telling_packages
from warmstart_agent.workspace import Workspace, leftovers
from warmstart_agent.workspace.borrowing import borrow
from warmstart_agent.workspace.journal import (
    EntryRestored,
    LeftoversUsed,
    ModulesUsed,
    RestoreNeeded,
    WeightsLoaded,
)
from warmstart_agent.workspace.kinds import (
    BYTECODE,
    INDUCTOR,
    KINDS,
    MEMOS,
    MODEL_INFO,
    READ_BEFORE_WEIGHTS,
    TRITON,
    bytecode,
)
from warmstart_agent.workspace.ledger import LEFT_OVER
from warmstart_core.formats.manifest import Manifest, is_program
from warmstart_core.store import ANSWER_SECONDS, Store
from warmstart_core.store.entries import check_not_a_pods
from warmstart_core.util.deadline import Cancelled, Task, checkpoint, within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import write_json
from warmstart_core.util.log import say
from warmstart_core.util.retry import for_seconds, retrying

Source = Store | CacheError  # where to restore from, or the reason not to

_POLL_SECONDS, _SEARCH_POLL_SECONDS = 0.05, 0.02
_EXPLANATION_SECONDS = 2  # the search has had the whole compile already
_SHORT_PAUSE_SECONDS, _LONG_PAUSE_SECONDS = 0.5, 4


@dataclass(frozen=True)
class Plan:
    """What one attempt may use."""

    source: Source
    starts_early: bool = True
    keeps_leftovers: bool = False
    follows_a_kill: bool = False
    refused: tuple[str, str] | None = None  # an entry that is known to be bad, and why
    after: str = ""  # how the attempt before it failed


class Restorer:
    """Any thread may call it."""

    def __init__(self, launch: Launch, workspace: Workspace, plan: Plan) -> None:
        self._launch, self._workspace, self.plan = launch, workspace, plan
        self._lock = threading.Lock()
        self._restoration, self._has_found = Restoration(), False
        self._absence: Task[Explanation] | None = None

    @property
    def restoration(self) -> Restoration:
        """It may change later, as the cache comes back or graphs are found by their signatures."""
        with self._lock:
            return self._restoration

    def restore(self, vllm_pid: int) -> None:
        """Run it in a task: the look-ups that outlive the call end when that is cancelled."""
        try:
            source = self.plan.source
            if isinstance(source, CacheError):
                self._take(Restoration(miss=source))
            else:
                self._take(self._restore(source, vllm_pid))
                self._make_up_for_a_miss(source, vllm_pid)
            self._add_kernels_at_hand()
            if not isinstance(source, CacheError):
                self._go_on_looking(source)
        finally:
            checkpoint()  # by now, the workspace may be the next attempt's
            self._workspace.restoring.unlink()
            self._workspace.restoring_first.unlink(missing_ok=True)

    def explanation(self) -> Explanation | None:
        """Why the launch key had no entry."""
        with self._lock:
            absence = self._absence
        if absence and absence.wait(_EXPLANATION_SECONDS):
            with suppress(Exception, Cancelled):  # whatever a manifest holds, the report is written
                return absence.result()
        return None

    def _restore(self, store: Store, vllm_pid: int) -> Restoration:
        """However often it tries, a cache that is down holds vLLM for one look-up's time."""
        own, *formers = self._launch.key.digests
        workspace, timeout = self._workspace, self._launch.settings.transfer_timeout
        is_early, needed = (
            for_seconds(ANSWER_SECONDS),
            partial(workspace.journal.events, RestoreNeeded),
        )

        # Nothing says when a user's own cache is read, and other nodes would not wait for us.
        in_stages = not (self._launch.settings.extra_caches or self._launch.command.spans_nodes)

        def found(entry: Manifest) -> None:
            self._has_found = True
            self._check_not_refused(entry)
            self._plan_processes(vllm_pid, entry)

        def once() -> Restoration:
            self._has_found = False
            waited = max((time.monotonic() - event.at for event in needed()), default=0)
            seconds = round(max(ANSWER_SECONDS - waited, _SHORT_PAUSE_SECONDS), 1)
            restoration = restore(
                store, own, workspace, timeout, found, formers, seconds, in_stages
            )
            if restoration.miss and restoration.miss.is_transient:
                raise restoration.miss
            return restoration

        def is_wanted() -> bool:
            return is_early() or not needed()

        first: list[CacheError] = []  # the last try has little time, and may say only that
        try:
            return retrying(once, is_wanted, _SHORT_PAUSE_SECONDS, first.append)
        except CacheError as error:
            return Restoration(miss=first[0] if first else error)

    def _make_up_for_a_miss(self, store: Store, vllm_pid: int) -> None:
        miss, settings = self.restoration.miss, self._launch.settings
        if miss and miss.reason is Reason.NO_ENTRY:
            search = self._explain(store, miss)
            if self.plan.starts_early and not settings.is_prewarm:
                self._start_like_the_nearest(store, search, vllm_pid)
        elif miss and miss.reason in OUTAGES and not settings.is_prewarm:
            local, key = local_store(settings.namespace), self._launch.key.digest
            timeout, vet = settings.transfer_timeout, self._check_not_refused
            if (found := restore(local, key, self._workspace, timeout, vet)).entry:
                self._take(replace(found, is_local=True))

    def _explain(self, store: Store, miss: CacheError) -> Task[Explanation]:
        with self._lock:
            self._absence = self._absence or Task(
                partial(explain_absence, store, self._launch.key, miss)
            )
            return self._absence

    def _start_like_the_nearest(self, store: Store, search: Task[Explanation], pid: int) -> None:
        """Its processes and model information do not depend on the graphs."""
        launch, is_early = self._launch, for_seconds(_EXPLANATION_SECONDS)
        while not search.wait(_SEARCH_POLL_SECONDS):
            checkpoint()
            if not is_early() or self._workspace.journal.events(RestoreNeeded):
                return
        with suppress(Exception):  # whatever its manifest holds, it only saves time
            entry, key = search.result().nearest, launch.key
            if entry and key.environment(entry.inputs) == key.environment(key.shown):
                self._check_not_refused(entry)
                theirs = rank_counts(entry.inputs["arguments"]), entry.inputs["variables"]
                if theirs == (launch.command.rank_counts, key.shown["variables"]):
                    self._plan_processes(pid, entry)
                kinds = [MODEL_INFO, MEMOS, *[BYTECODE] * bytecode.is_missing(launch.installation)]
                take_first_files(store, entry, self._workspace, kinds, ANSWER_SECONDS)

    def _check_shareable(self, entry: Manifest, signature: str) -> None:
        """For an entry of another launch key."""
        self._check_not_refused(entry)
        key, events = self._launch.key, self._workspace.journal.events
        if packages := telling_packages(entry, key, events(ModulesUsed)):
            raise CacheError(Reason.NO_ENTRY, f"it was made with another {packages[0]}")
        # The check would stop the server: a program records no answers, and other weights give
        # others. For another model that risk is taken for a graph, and not for kernels alone.
        is_other = signature in entry.usage.engines and entry.inputs["model"] != key.inputs["model"]
        is_checked = self._launch.command.has_http and not entry.is_verified
        if is_checked and (is_other or is_program(entry.inputs)):
            raise CacheError(Reason.NO_ENTRY, "it is unverified, and has no answer to check by")

    def _check_not_refused(self, entry: Manifest) -> None:
        if self.plan.refused and self.plan.refused[0] == entry.id:
            raise CacheError(Reason.RESTORED_START_FAILED, self.plan.refused[1])
        if self._launch.settings.is_prewarm:
            check_not_a_pods(entry)

    def _take(self, restoration: Restoration) -> None:
        with self._lock:
            checkpoint()
            self._restoration = restoration
            if restoration.entry:
                self._workspace.journal.record(EntryRestored(restoration.entry.id))

    def _plan_processes(self, vllm_pid: int, entry: Manifest) -> None:
        if entry.processes and self.plan.starts_early and (mode := self._launch.preload):
            plan = {"pid": vllm_pid, "mode": mode, "processes": entry.processes}
            plan["may_fork"] = self._launch.settings.preload != "safe"
            with suppress(OSError):  # it only saves time
                write_json(self._workspace.preload_plan, plan, indent=None, durable=False)

    def _add_kernels_at_hand(self) -> None:
        launch, workspace, miss = self._launch, self._workspace, self.restoration.miss
        # A verdict may be about the very kernels that we would build again.
        if miss and miss.reason is Reason.QUARANTINED and not self.plan.follows_a_kill:
            shutil.rmtree(workspace.kept, ignore_errors=True)
        leftovers.bring_back(workspace, launch.stamp)
        if count := sum(map(len, workspace.ledger.of(LEFT_OVER).values())):
            workspace.journal.record(LeftoversUsed(count))
        kinds = workspace.kernel_kinds
        if launch.settings.is_prewarm:  # its entry should be whole, unless that needs a download
            kinds = [one for one in kinds if one.name in KINDS and one not in (INDUCTOR, TRITON)]
        try:
            within(launch.settings.transfer_timeout, "it", lambda: borrow(workspace, kinds))
        except (CacheError, OSError) as error:
            say(f"not starting from all the kernels that this machine has: {cause(error)}")

    def _go_on_looking(self, store: Store) -> None:
        miss = self.restoration.miss
        if miss and miss.reason is Reason.NO_ENTRY:
            self._workspace.wanted.mkdir()
            Task(partial(self._answer, store, None))
        elif miss and miss.is_transient and not self._has_found:
            Task(partial(self._look_up_late, store))

    def _look_up_late(self, store: Store) -> None:
        """Nothing is compiled until the weights are in, which can take minutes."""
        workspace, entry = self._workspace, None

        def is_in_time() -> bool:
            return not workspace.journal.events(WeightsLoaded)

        try:
            step = partial(look_up, store, self._launch.key.digests, ANSWER_SECONDS)
            entry = retrying(step, is_in_time, _LONG_PAUSE_SECONDS)
            self._check_not_refused(entry)
        except CacheError as error:
            if error.reason is not Reason.NO_ENTRY:
                return
            self._take(Restoration(miss=error))
        workspace.wanted.mkdir()  # first, so that a worker which ends just now waits for us
        self._answer(store, entry if is_in_time() else None)

    def _answer(self, store: Store, late_entry: Manifest | None) -> None:
        workspace, timeout = self._workspace, self._launch.settings.transfer_timeout
        try:
            if late_entry:
                self._take(mix_in(store, late_entry, workspace, timeout, workspace.kinds))
                shutil.rmtree(workspace.wanted)
                return
            if (miss := self.restoration.miss) and miss.reason is Reason.NO_ENTRY:
                self._explain(store, miss)
            # Nodes must all have the results of tuning, or all lack them.
            whole = (
                set() if self._launch.command.spans_nodes else KINDS.keys() - READ_BEFORE_WEIGHTS
            )
            lookup = SignatureLookup(
                store, workspace, timeout, self._check_shareable, self._take, whole
            )
            while True:
                time.sleep(_POLL_SECONDS)
                checkpoint()
                lookup.answer()
        except Exception as error:
            checkpoint()
            say(f"not looking for graphs any more: {cause(error)}")
            shutil.rmtree(workspace.wanted, ignore_errors=True)
