"""A vLLM that has become ready, and what can be said of how it got there."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.child import Process
from warmstart_agent.engine.client import Endpoint
from warmstart_agent.engine.sample_requests import exercise, probe
from warmstart_agent.report.outcome import assess
from warmstart_agent.report.timing import phases, seconds_saved
from warmstart_agent.supervisor.ladder import Judgement
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.restorer import Restorer
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import GraphDone, MediaAccepted, Step
from warmstart_agent.workspace.kinds import BYTECODE
from warmstart_agent.workspace.ledger import LEFT_OVER
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.phases import Phases
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.errors import CacheError, Reason

_OTHER_CODE = (Reason.FACT_CHANGED, Reason.SIGNATURE_CHANGED, Reason.NO_GRAPH)
_NO_LIMIT = 86400  # the watchdog tells a request that hangs from one that compiles


@dataclass(frozen=True)
class Start:
    launch: Launch
    workspace: Workspace
    child: Process
    restorer: Restorer
    launched_at: float
    ready_at: float
    can_be_asked: bool
    judgement: Judgement = Judgement()  # noqa: RUF009 - it is frozen
    confirms: str = ""  # the entry whose prewarm left its last check to this start, which passed
    send_verdict: Callable[[], None] | None = None  # raises CacheError until it has got through

    @property
    def own_entry(self) -> Manifest | None:
        """What it restored, if the cache has that under this launch key."""
        entry, is_local = self.restorer.restoration.entry, self.restorer.restoration.is_local
        is_own = entry and entry.launch_key == self.launch.key.digest and not is_local
        return entry if is_own else None

    @property
    def is_new_variant(self) -> bool:
        """Whether it refused a graph of its entry, whose recorded answers are then another's."""
        return any(one.reason in _OTHER_CODE for one in self.workspace.journal.events(GraphDone))

    @property
    def owes_check(self) -> bool:
        """Whether it has loaded all of an entry whose prewarm left the last check to a pod."""
        entry, graphs = self.own_entry, self.workspace.journal.events(GraphDone)
        if not (entry and entry.awaits_check) or self.launch.settings.is_prewarm:
            return False
        return not any(graph.was_compiled for graph in graphs)

    def exercise(self, *, thorough: bool) -> Answers:
        endpoint = Endpoint(self.launch.command, is_ending=lambda: self.child.interrupted)
        return exercise(
            endpoint, media_of(self.workspace), on_cpu=self.launch.on_cpu, thorough=thorough
        )

    def probe(self) -> Answers | None:
        """One request, unless all that the server runs is what it has just compiled."""
        restorer = self.restorer
        is_watched = bool(restorer.restoration.entry or self.workspace.ledger.of(LEFT_OVER))
        if not (
            self.can_be_asked
            and (is_watched or restorer.plan.after or self.launch.command.spans_nodes)
        ):
            return None
        patience = _NO_LIMIT if is_watched else self.launch.settings.hang_timeout
        endpoint = Endpoint(self.launch.command, lambda: self.child.interrupted, patience)
        return probe(endpoint, media_of(self.workspace), on_cpu=self.launch.on_cpu)

    def report(self) -> Report:
        launch, restoration, differences = self.launch, self.restorer.restoration, []
        if restoration.miss and (why := self.restorer.explanation()):
            restoration = replace(restoration, miss=CacheError(Reason.NO_ENTRY, why.message))
            differences = why.differences
        report = assess(self.workspace, restoration)
        if restoration.by_signature and (why := self.restorer.explanation()):
            report.message += why.advice  # each such start also publishes an entry of its own
        if (after := self.restorer.plan.after) and after not in report.message:
            report.message += f"; before that, {after}"
        report.launch_key, report.inputs = launch.key.digest, launch.key.shown
        report.confirms = self.confirms
        report.differences, report.weights = differences, launch.weights.described()
        report.ready_seconds = total = round(self.ready_at - launch.began, 2)
        steps = self.workspace.journal.events(Step)
        report.phases = phases(steps, launch.began, self.launched_at, total)
        if restoration.entry and report.outcome in (Outcome.HIT, Outcome.PARTIAL):
            report.saved_seconds = seconds_saved(restoration.entry.cold_phases, report.phases)
        return report

    def cold_phases(self, report: Report) -> Phases:
        """For the entry that this start publishes: a start that was helped is no cold start."""
        entry = self.restorer.restoration.entry
        return entry.cold_phases if entry else report.phases

    def has_news(self, report: Report) -> bool:
        """Whether publishing would give the cache anything that it lacks."""
        if report.outcome is Outcome.HIT:
            compiled = report.kinds.get(BYTECODE.name, {})
            lacks_bytecode = compiled.get("new", 0) > compiled.get("restored", 0)
            if self.launch.command.is_program and self.restorer.restoration.by_signature:
                return False  # or each new script and argument would store all of it again
            return self.own_entry is None or lacks_bytecode
        return report.outcome is not Outcome.BYPASS and any(n["new"] for n in report.kinds.values())


def media_of(workspace: Workspace) -> set[str]:
    return {name for one in workspace.journal.events(MediaAccepted) for name in one.names}
