"""Filling one attempt's workspace from the store, while vLLM imports."""

import shutil
import threading
import time
from contextlib import suppress
from functools import partial

from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.transfer.by_signature import SignatureLookup
from warmstart_agent.transfer.explain_miss import Explanation, explain_absence
from warmstart_agent.transfer.restore import Restoration, restore_any_form
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store import Store
from warmstart_core.util.deadline import Cancelled, Task, checkpoint
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import write_json
from warmstart_core.util.log import say

Source = Store | CacheError  # where to restore from, or the reason not to

_POLL_SECONDS = 0.1
_EXPLANATION_SECONDS = 2  # the search has had the whole compile already


class Restorer:
    """Any thread may call it."""

    def __init__(self, launch: Launch, workspace: Workspace, source: Source) -> None:
        self._launch, self._workspace, self._source = launch, workspace, source
        self._lock = threading.Lock()
        self._restoration, self._is_confirmed = Restoration(), False
        self._absence: Task[Explanation] | None = None

    @property
    def restoration(self) -> Restoration:
        """It may change later, as graphs are found by their signatures."""
        with self._lock:
            return self._restoration

    def restore(self, vllm_pid: int) -> None:
        """Run it in a task: the look-ups that outlive the call end when that is cancelled."""
        try:
            self._restore(vllm_pid)
        finally:
            checkpoint()  # by now, the workspace may be the next attempt's
            # A rename of a file that exists needs no free space.
            self._workspace.pending_launch.rename(self._workspace.launch)

    def confirm(self) -> None:
        """vLLM is ready, so a later failure is not the entry's."""
        with self._lock:
            self._is_confirmed = True
            self._workspace.unconfirmed_entry.unlink(missing_ok=True)

    def explanation(self) -> Explanation | None:
        """Why the launch key had no entry."""
        with self._lock:
            absence = self._absence
        if absence and absence.wait(_EXPLANATION_SECONDS):
            with suppress(Exception, Cancelled):  # whatever a manifest holds, the report is written
                return absence.result()
        return None

    def _restore(self, vllm_pid: int) -> None:
        store, key, workspace = self._source, self._launch.key, self._workspace
        if isinstance(store, CacheError):
            self._take(Restoration(miss=store))
            return
        timeout = self._launch.settings.transfer_timeout
        found = restore_any_form(store, key, workspace, timeout, partial(self._plan, vllm_pid))
        self._take(found)
        if found.miss and found.miss.reason is Reason.NO_ENTRY:
            Task(partial(self._answer, SignatureLookup(store, workspace, timeout, self._take)))
            with self._lock:
                self._absence = Task(partial(explain_absence, store, key))

    def _take(self, restoration: Restoration) -> None:
        with self._lock:
            checkpoint()
            self._restoration = restoration
            if restoration.entry and not self._is_confirmed:
                note = f"{self._launch.key.digest} {restoration.entry.id}"
                self._workspace.unconfirmed_entry.write_text(note)

    def _plan(self, vllm_pid: int, entry: Manifest) -> None:
        if entry.processes and (mode := self._launch.preload):
            plan = {"pid": vllm_pid, "mode": mode, "processes": entry.processes}
            with suppress(OSError):  # it only saves time
                write_json(self._workspace.preload_plan, plan, indent=None, durable=False)

    def _answer(self, lookup: SignatureLookup) -> None:
        try:
            while True:
                time.sleep(_POLL_SECONDS)
                checkpoint()
                lookup.answer()
        except Exception as error:
            checkpoint()
            say(f"not looking for graphs by their signatures: {cause(error)}")
            shutil.rmtree(self._workspace.wanted, ignore_errors=True)
