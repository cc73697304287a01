"""`warmstart prewarm`: compile, verify, publish and exit. The exit code says what went wrong."""

import shutil
import time
from dataclasses import dataclass, replace
from typing import Any

from warmstart_agent.checks.likely_cause import likely_cause
from warmstart_agent.commands.options import parse_settings
from warmstart_agent.engine.answers import (
    EAGER_TOLERANCE,
    SAME_CODE_TOLERANCE,
    Answers,
    disagreement,
    distances,
)
from warmstart_agent.engine.child import hold_signals
from warmstart_agent.engine.client import RequestError
from warmstart_agent.engine.command import COMPILATION_CONFIG, parse_serve_command
from warmstart_agent.supervisor.attempt import Attempt, run_attempt
from warmstart_agent.supervisor.launch import Launch, check_invocation, prepare_launch
from warmstart_agent.supervisor.recovery import quarantine, start_with_recovery
from warmstart_agent.supervisor.restorer import Source
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Server
from warmstart_agent.transfer.pack import EAGER, RESTORED, SERVED, Draft, pack
from warmstart_agent.transfer.restore import Restoration
from warmstart_agent.workspace import Workspace, compilers
from warmstart_agent.workspace.kinds import BYTECODE
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.phases import Phases
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason
from warmstart_core.util.log import say
from warmstart_core.util.records import from_json

_EXIT_CODES = {
    Reason.CACHE_UNAVAILABLE: ExitCode.CACHE_UNAVAILABLE,
    Reason.ACCESS_DENIED: ExitCode.CACHE_UNAVAILABLE,
    Reason.LIMIT_EXCEEDED: ExitCode.CACHE_UNAVAILABLE,
    Reason.NEWER_FORMAT: ExitCode.CACHE_UNAVAILABLE,
    Reason.CORRUPT_ENTRY: ExitCode.CACHE_UNAVAILABLE,  # the store did not keep what it was sent
    Reason.UNSHAREABLE: ExitCode.NOT_RESTORABLE,
}
_OUT_OF_REACH = (Reason.CACHE_UNAVAILABLE, Reason.ACCESS_DENIED)
_INTERRUPTED = 143  # as if killed by SIGTERM; vLLM itself exits with 0 then


@dataclass(frozen=True)
class _Served:
    """A start that answered all of our requests."""

    report: Report
    answers: Answers
    entry: Manifest | None  # what it restored, unless that was another launch key's
    cold_phases: Phases
    advice: list[str]  # on builds that no entry can prevent

    @property
    def compiled(self) -> list[dict[str, Any]]:
        return [graph for graph in self.report.graphs if graph["source"] != "cache"]

    @property
    def has_new_files(self) -> bool:
        kinds = (counts for name, counts in self.report.kinds.items() if name != BYTECODE.name)
        return bool(self.report.late_files) or any(counts["new"] for counts in kinds)


class _Visit:
    """Exercises one start of vLLM and stops it."""

    def __init__(self, launch: Launch, workspace: Workspace) -> None:
        self._program, self._workspace = launch.command.argv[0], workspace
        self._result: _Served | Exception = RequestError("it ended during a request")

    def __call__(self, start: Start) -> None:
        try:
            answers = start.exercise(thorough=True)
            report = start.report()
            advice = compilers.uncarried(start.workspace) if start.own_entry else []
            cold = start.cold_phases(report)
            self._result = _Served(report, answers, start.own_entry, cold, advice)
        except (RequestError, CacheError) as error:
            self._result = error
        finally:
            start.child.stop()

    def result(self, attempt: Attempt, what: str, code: ExitCode) -> _Served:
        if attempt.was_interrupted:
            raise CommandError("interrupted; nothing was published", _INTERRUPTED)
        if attempt.start is None:
            failure = f"{what} {attempt.failure} before it was ready"
            why = likely_cause(self._program, attempt.exit_code, self._workspace)
            raise CommandError(f"{failure}; {why}" if why else failure, code)
        if isinstance(self._result, RequestError):
            raise CommandError(f"{what} did not serve: {self._result}", code)
        if isinstance(self._result, Exception):
            raise self._result
        return self._result


def main(arguments: list[str]) -> int:
    settings = parse_settings("prewarm", arguments)
    check_invocation(settings)
    hold_signals()
    try:
        launch = prepare_launch(settings, parse_serve_command(settings.argv))
        with launch.claim_workspace() as workspace:
            try:
                _prewarm(launch, workspace)
            finally:
                shutil.rmtree(workspace.outbox, ignore_errors=True)
    except CacheError as error:
        code = _EXIT_CODES.get(error.reason, ExitCode.UNSUPPORTED)
        raise CommandError(f"nothing was published ({error.reason}): {error}", code) from None
    return ExitCode.OK


def _prewarm(launch: Launch, workspace: Workspace) -> None:
    settings = launch.settings
    served = _first_start(launch, workspace)
    report = served.report
    report.write(settings.report)
    say(str(report))
    say(f"served {served.answers}")
    if report.outcome is Outcome.BYPASS:
        raise CacheError(Reason(report.reason), report.message)
    passed = _checks_passed(served)
    with launch.claim_workspace() as elsewhere:
        # This comes first: wrong output must hold a rollout even if the entry is of no use.
        if EAGER not in passed and _wants_eager_check(launch):
            passed |= _compare_with_eager(launch, elsewhere, served)
        for graph in report.graphs:
            if graph["reason"] == Reason.UNSHAREABLE:
                raise CacheError(Reason.UNSHAREABLE, graph["message"])
        entry = served.entry
        is_whole = RESTORED in passed and not served.has_new_files
        if entry and is_whole and _provable(launch, passed) <= set(entry.checks):
            _advise(served)
            say(f"entry {entry.id} is there already, and has passed every check")
            return
        contents = (launch.key, settings.namespace, served.answers, served.cold_phases)
        draft = pack(workspace, *contents)
        workspace.reset()  # so that nothing can lean on the first start's files
        checked = served if RESTORED in passed else _check(launch, elsewhere, draft, served)
        _advise(checked)
        try:
            if checked is not served and checked.has_new_files:
                say("adding the kernels that were first built during the check")
                draft = pack(elsewhere, *contents)
            draft = draft.having_passed(sorted(_provable(launch, {SERVED, RESTORED, *passed})))
            draft.publish(settings.store, settings.transfer_timeout)
        finally:
            shutil.rmtree(elsewhere.outbox, ignore_errors=True)
    report.published = True
    report.write(settings.report)
    say(f"published {draft}")


def _advise(served: _Served) -> None:
    for sentence in served.advice:
        say(f"starts will be partial hits: {sentence}")


def _first_start(launch: Launch, workspace: Workspace) -> _Served:
    visit = _Visit(launch, workspace)
    # With nowhere to publish to, compiling would only keep a GPU busy.
    attempt = start_with_recovery(launch, workspace, visit, give_up=_cache_is_down)
    if attempt.restoration.miss and _cache_is_down(attempt.restoration):
        raise attempt.restoration.miss
    try:
        return visit.result(attempt, "vLLM", ExitCode.VLLM_FAILED)
    except CommandError as error:
        entry = attempt.restoration.entry
        if error.code != ExitCode.VLLM_FAILED or attempt.start is None or entry is None:
            raise
        why = f"with entry {entry.id}, {error}"
    say(f"{why}; starting again without it")
    source = CacheError(Reason.RESTORED_START_FAILED, why)
    served = _start(launch, workspace, source, "vLLM", ExitCode.VLLM_FAILED)
    quarantine(launch, entry.id, why)
    return served


def _cache_is_down(restoration: Restoration) -> bool:
    return restoration.miss is not None and restoration.miss.reason in _OUT_OF_REACH


def _has_dummy_weights(launch: Launch) -> bool:
    return str(launch.command.options.get("load-format")).lower() == "dummy"


def _provable(launch: Launch, checks: set[str]) -> set[str]:
    """Dummy weights give every token the same probability, so right and wrong code agree."""
    return {SERVED} if _has_dummy_weights(launch) else checks


def _wants_eager_check(launch: Launch) -> bool:
    configured = COMPILATION_CONFIG in launch.key.inputs["arguments"]
    return {"always": True, "never": False, "auto": configured}[launch.settings.compare_eager]


def _checks_passed(served: _Served) -> set[str]:
    """A start that loads an entry's graphs and answers as its maker did proves that it restores."""
    if served.entry is None or served.compiled:
        return set()
    try:
        if disagreement(
            served.answers, from_json(Answers, served.entry.answers), SAME_CODE_TOLERANCE
        ):
            return set()  # new weights at the old path would explain it; the checks will tell
    except (ValueError, KeyError):  # recorded by another release
        return set()
    return {*served.entry.checks, RESTORED}


def _check(launch: Launch, workspace: Workspace, draft: Draft, first: _Served) -> _Served:
    say("checking the entry in a new process, on an empty disk")
    local_store = BucketStore(Folder(draft.blob_dir / "check"), launch.settings.namespace)
    draft.publish(local_store, launch.settings.transfer_timeout)
    what = "with the new entry, vLLM"
    second = _start(
        replace(launch, began=time.monotonic()),
        workspace,
        local_store,
        what,
        ExitCode.NOT_RESTORABLE,
    )
    say(f"the check: {second.report}")
    if second.entry is None or second.report.outcome is Outcome.BYPASS or second.compiled:
        why = next((graph["message"] for graph in second.compiled), "") or second.report
        raise CommandError(f"the new entry gave no hit: {why}", ExitCode.NOT_RESTORABLE)
    if problem := disagreement(second.answers, first.answers, SAME_CODE_TOLERANCE):
        raise CommandError(f"the new entry answers otherwise: {problem}", ExitCode.NOT_RESTORABLE)
    if _has_dummy_weights(launch):
        say("the entry loads, but with dummy weights its answers cannot be compared")
    return second


def _compare_with_eager(launch: Launch, workspace: Workspace, compiled: _Served) -> set[str]:
    """The check's name, if it could be made."""
    if _has_dummy_weights(launch):
        say("skipped the comparison with an eager start: dummy weights would prove nothing")
        return set()
    say("comparing with an eager start")
    eager_launch = replace(launch, command=launch.command.eager())
    source = CacheError(Reason.DISABLED, "an eager start restores nothing")
    try:
        eager = _start(eager_launch, workspace, source, "eager vLLM", ExitCode.VLLM_FAILED)
    except (CommandError, CacheError) as error:
        if isinstance(error, CommandError) and error.code != ExitCode.VLLM_FAILED:
            raise
        say(f"skipped the comparison with an eager start: {error}")
        return set()
    if problem := disagreement(compiled.answers, eager.answers, EAGER_TOLERANCE):
        message = f"the compiled model's output is wrong: against an eager start, {problem}"
        if compiled.entry:
            quarantine(launch, compiled.entry.id, message)
        raise CommandError(f"{message}; change the compilation config", ExitCode.WRONG_OUTPUT)
    drift = max(distances(compiled.answers, eager.answers).values())
    own = f"its own noise is {eager.answers.noise:.3g}"
    say(f"the eager start agrees, to within {drift:.3g}; {own}")
    return {EAGER}


def _start(
    launch: Launch, workspace: Workspace, source: Source, what: str, code: ExitCode
) -> _Served:
    visit = _Visit(launch, workspace)
    attempt = run_attempt(Server(launch, workspace), source, visit)
    workspace.unconfirmed_entry.unlink(missing_ok=True)
    return visit.result(attempt, what, code)
