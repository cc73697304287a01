"""One start of vLLM: restore while it imports, watch it until it is ready, then hand over."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.child import Child
from warmstart_agent.engine.client import Endpoint, remove_dead_socket
from warmstart_agent.engine.sample_requests import exercise
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.outcome import assess
from warmstart_agent.supervisor.watchdog import Watchdog
from warmstart_agent.transfer.by_signature import SignatureLookup
from warmstart_agent.transfer.explain_miss import Explanation, explain_absence
from warmstart_agent.transfer.restore import Restoration, restore_any_form
from warmstart_agent.workspace import WORKSPACE_VARIABLE, Workspace, compilers
from warmstart_agent.workspace.kinds import BYTECODE, CACHING_DEFAULTS, bytecode
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.phases import Phases, activity, phases, seconds_saved
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store import Store
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.files import write_json
from warmstart_core.util.log import Heartbeat, say

POLL_SECONDS = 0.1
_BOOT = Path(__file__).parents[1] / "hook" / "boot"
_PROBE_SECONDS = 2  # from listening to answering
_EXPLANATION_SECONDS = 2  # the search has had the whole compile already
_HANDOVER_SECONDS = 5  # for a publish that is under way when vLLM ends


def hooked_environment(workspace: Workspace, base: Mapping[str, str]) -> dict[str, str]:
    python_path = os.pathsep.join(filter(None, [str(_BOOT), base.get("PYTHONPATH")]))
    hook = {"PYTHONPATH": python_path, WORKSPACE_VARIABLE: str(workspace.slot)}
    return {**CACHING_DEFAULTS, **base, **workspace.variables(), **hook}


class Attempt:
    def __init__(self, launch: Launch, workspace: Workspace, source: Store | CacheError) -> None:
        """`source` is where to restore from, or the reason not to."""
        self.launch, self.workspace, self._source = launch, workspace, source
        self.restoration = Restoration()
        self.ready_at: float | None = None
        self.hung = False
        self.exit_code = 0
        self._absence: Task[Explanation] | None = None

    def run(
        self,
        when_ready: Callable[[Self], None],
        give_up: Callable[[Restoration], bool] = lambda _: False,
    ) -> None:
        """Return once vLLM has ended. Both callbacks run on another thread."""
        key = self.launch.key
        forms = {"launch": key.environment, "former_launch": (key.former or key).environment}
        self.workspace.begin({"prefix": self.launch.installation.prefix, **forms})
        self._launched = time.monotonic()
        self._before_launch()
        self.child = Child(self.launch.command.argv, self._environment())
        companion = threading.Thread(
            target=self._accompany, args=(when_ready, give_up), daemon=True
        )
        companion.start()
        self.exit_code = self.child.wait()
        remove_dead_socket(self.launch.command)
        if self.ready_at is not None:
            companion.join(_HANDOVER_SECONDS)

    @property
    def failed(self) -> bool:
        ended_badly = self.hung or self.exit_code != 0
        return self.ready_at is None and ended_badly and not self.child.interrupted

    @property
    def failed_with_restored_files(self) -> bool:
        return (
            self.failed
            and self.restoration.entry is not None
            and bool(self.workspace.events("gate"))
        )

    @property
    def failure(self) -> str:
        if self.hung:
            return f"made no progress for {self.launch.settings.hang_timeout:g} s"
        return f"exited with code {self.exit_code}"

    @property
    def own_entry(self) -> Manifest | None:
        """What it restored, unless that is stored under another launch key."""
        entry = self.restoration.entry
        return entry if entry and entry.launch_key == self.launch.key.digest else None

    def became_ready(self, moment: float) -> None:
        self.ready_at = moment
        self.workspace.unconfirmed_entry.unlink(missing_ok=True)

    def exercise(self, *, thorough: bool) -> Answers:
        endpoint = Endpoint(self.launch.command, is_ending=lambda: self.child.interrupted)
        media = {name for event in self.workspace.events("media") for name in event["names"]}
        return exercise(endpoint, media, on_cpu=self.launch.on_cpu, thorough=thorough)

    def report(self) -> Report:
        assert self.ready_at is not None
        launch, restoration, differences = self.launch, self.restoration, []
        if restoration.miss and (why := self._explanation()):
            restoration = replace(restoration, miss=CacheError(Reason.NO_ENTRY, why.message))
            differences = why.differences
        report = assess(self.workspace, restoration)
        report.launch_key, report.inputs = launch.key.digest, launch.key.inputs
        report.differences = differences
        report.ready_seconds = total = round(self.ready_at - launch.began, 2)
        report.phases = phases(self.workspace.events(), launch.began, self._launched, total)
        if restoration.entry and report.outcome in (Outcome.HIT, Outcome.PARTIAL):
            report.saved_seconds = seconds_saved(restoration.entry.cold_phases, report.phases)
        return report

    def cold_phases(self, report: Report) -> Phases:
        """For the entry that this start publishes: a start that was helped is no cold start."""
        entry = self.restoration.entry
        return entry.cold_phases if entry else report.phases

    def has_news(self, report: Report) -> bool:
        """Whether publishing would give the cache anything that it lacks."""
        if report.outcome is Outcome.HIT:
            compiled = report.kinds.get(BYTECODE.name, {})
            lacks_bytecode = compiled.get("new", 0) > compiled.get("restored", 0)
            return self.own_entry is None or lacks_bytecode
        return report.outcome is not Outcome.BYPASS and any(n["new"] for n in report.kinds.values())

    def _explanation(self) -> Explanation | None:
        with suppress(Exception):  # whatever a stored manifest holds, the report is written
            if self._absence and self._absence.wait(_EXPLANATION_SECONDS):
                return self._absence.result()
        return None

    def _before_launch(self) -> None:
        remove_dead_socket(self.launch.command)
        self._endpoint = Endpoint(self.launch.command)
        # If the port answers already, that is another server; ours is up once it has not.
        self._port_was_free = not self._endpoint.is_healthy()

    def _environment(self) -> dict[str, str]:
        environment = hooked_environment(self.workspace, os.environ)
        if "PYTHONPYCACHEPREFIX" not in environment and bytecode.is_missing(
            self.launch.installation
        ):
            environment["PYTHONPYCACHEPREFIX"] = str(self.workspace.root / BYTECODE.directory)
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment

    def _accompany(
        self, when_ready: Callable[[Self], None], give_up: Callable[[Restoration], bool]
    ) -> None:
        try:
            self._restore()
            watch = partial(compilers.watch, self.workspace, self.child, lambda: not self.ready_at)
            threading.Thread(target=watch, daemon=True).start()
            if give_up(self.restoration):
                self.child.stop()
            elif moment := self._wait_until_ready():
                self.became_ready(moment)
                when_ready(self)
        except Exception as error:  # whatever goes wrong here, vLLM goes on serving
            say(f"gave up on the cache for this start: {type(error).__name__}: {cause(error)}")

    def _restore(self) -> None:
        try:
            if isinstance(self._source, CacheError):
                self.restoration = Restoration(miss=self._source)
                return
            key, timeout = self.launch.key, self.launch.settings.transfer_timeout
            self._take(restore_any_form(self._source, key, self.workspace, timeout, self._foretell))
            if self.restoration.miss and self.restoration.miss.reason is Reason.NO_ENTRY:
                lender = SignatureLookup(self._source, self.workspace, timeout, self._take)
                threading.Thread(target=self._lend, args=(lender,), daemon=True).start()
                self._absence = Task(partial(explain_absence, self._source, self.launch.key))
        finally:
            # A rename of a file that exists needs no free space.
            self.workspace.pending_launch.rename(self.workspace.launch)

    def _take(self, restoration: Restoration) -> None:
        self.restoration = restoration
        if restoration.entry and self.ready_at is None:
            self.workspace.unconfirmed_entry.write_text(
                f"{self.launch.key.digest} {restoration.entry.id}"
            )

    def _foretell(self, entry: Manifest) -> None:
        if entry.processes and (mode := self.launch.preload):
            forecast = {"pid": self.child.pid, "mode": mode, "processes": entry.processes}
            with suppress(OSError):  # it only saves time
                write_json(self.workspace.preload_plan, forecast, indent=None, durable=False)

    def _lend(self, lender: SignatureLookup) -> None:
        try:
            while not self.child.ended.wait(POLL_SECONDS):
                lender.answer()
        except Exception as error:
            say(f"not looking for graphs by their signatures: {cause(error)}")
            shutil.rmtree(self.workspace.wanted, ignore_errors=True)

    def _serves_out_of_reach(self) -> bool:
        """A server that we cannot probe, as behind client certificates, must not pass for hung."""
        return any(
            event["pid"] == self.child.pid and time.monotonic() - event["at"] > _PROBE_SECONDS
            for event in self.workspace.events("listening")
        )

    def _wait_until_ready(self) -> float | None:
        watchdog = Watchdog(self.workspace, self.child, self.launch.settings.hang_timeout)
        heartbeat = Heartbeat(self.launch.began)
        while not self.child.ended.wait(POLL_SECONDS):
            heartbeat.beat(lambda: activity(self.workspace.events()))
            healthy = self._endpoint.is_healthy()
            if not healthy:
                self._port_was_free = True
                self.workspace.note_unready()
            if (healthy and self._port_was_free) or self._serves_out_of_reach():
                return time.monotonic()
            if self.restoration.entry and watchdog.is_hung():
                self.hung = True
                self.child.stop()
                break
        return None
