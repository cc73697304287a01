"""`warmstart prewarm`: compile, verify, publish and exit. The exit code says what went wrong."""

import math
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from warmstart_agent.commands.options import parse_settings
from warmstart_agent.engine.answers import (
    EAGER_TOLERANCE,
    SAME_CODE_TOLERANCE,
    Answers,
    disagreement,
    distances,
)
from warmstart_agent.engine.child import hold_signals, unless_interrupted
from warmstart_agent.engine.command import ServeCommand, parse_serve_command
from warmstart_agent.engine.entry_points import INJECT_VARIABLE, server_head
from warmstart_agent.engine.hub_models import HubModel, at_commit
from warmstart_agent.supervisor.launch import Launch, checked, prepare_launch
from warmstart_agent.supervisor.launcher import launching
from warmstart_agent.supervisor.restorer import Plan
from warmstart_agent.supervisor.settings import Settings
from warmstart_agent.supervisor.visit import NotServedError, Served, visit, visit_with_recovery
from warmstart_agent.supervisor.weights import fetching, push_of, wanted_models
from warmstart_agent.transfer.pack import Draft, pack
from warmstart_agent.transfer.restore import look_up
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import EntryRestored, WeightsLoaded
from warmstart_core.formats.manifest import EAGER, RESTORED, SERVED, Manifest
from warmstart_core.formats.report import Outcome
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG
from warmstart_core.store import ANSWER_SECONDS, SEARCH_SECONDS
from warmstart_core.util.deadline import Task, within
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason
from warmstart_core.util.log import say
from warmstart_core.util.records import from_json
from warmstart_core.util.retry import for_seconds, retrying

_EXIT_CODES = {
    Reason.CACHE_UNAVAILABLE: ExitCode.CACHE_UNAVAILABLE,
    Reason.ACCESS_DENIED: ExitCode.CACHE_UNAVAILABLE,
    Reason.LIMIT_EXCEEDED: ExitCode.CACHE_UNAVAILABLE,
    Reason.NEWER_FORMAT: ExitCode.CACHE_UNAVAILABLE,
    Reason.CORRUPT_ENTRY: ExitCode.CACHE_UNAVAILABLE,  # the store did not keep what it was sent
    Reason.UNTRUSTED: ExitCode.CACHE_UNAVAILABLE,
    Reason.WORK_DIR_UNUSABLE: ExitCode.CACHE_UNAVAILABLE,
    Reason.UNSHAREABLE: ExitCode.NOT_RESTORABLE,
    Reason.QUARANTINED: ExitCode.NOT_RESTORABLE,
}
_INTERRUPTED = 143  # as if killed by SIGTERM; vLLM itself exits with 0 then
_LONGEST_PAUSE_SECONDS = 5

T = TypeVar("T")


def main(arguments: list[str]) -> int:
    settings = checked(parse_settings("prewarm", arguments))
    hold_signals()
    os.environ.pop(INJECT_VARIABLE, None)
    try:
        if not server_head(settings.argv):
            return _prewarm_below(settings)
        command = at_commit(_verifiable(parse_serve_command(settings.argv)), settings.commits)
        launch = prepare_launch(settings, command)
        with launch.claim_workspace() as workspace:
            try:
                _wait_for_cache(launch)
                models = [_pushed(launch, model) for model in wanted_models(settings, command)]
                with fetching(settings, command, models, workspace.slot) as weights:
                    _prewarm(replace(launch, began=time.monotonic(), weights=weights), workspace)
                    unless_interrupted(partial(weights.give_back, may_push=False))
            finally:
                shutil.rmtree(workspace.outbox, ignore_errors=True)
    except InterruptedError:
        raise CommandError("interrupted; nothing was published", _INTERRUPTED) from None
    except CacheError as error:
        code = _EXIT_CODES.get(error.reason, ExitCode.UNSUPPORTED)
        raise CommandError(f"nothing was published ({error.reason}): {error}", code) from None
    return ExitCode.OK


def _prewarm_below(settings: Settings) -> int:
    """The launcher's own exit code says little: it may be a pipeline's, or a loop's."""
    with launching(settings) as launcher:
        child = launcher.start()

        def watch() -> str:
            if not (why := launcher.wait_for_vllm(child, math.inf)):
                launcher.wait_for_prewarm(child)
            child.stop()  # it may go on for ever, or wait for a vLLM that has gone
            return why

        watching = Task(watch)
        code = child.wait()
        if child.interrupted:
            raise InterruptedError
        if (found := launcher.notes.exit_code) is not None:
            return found
        if why := watching.result():
            raise CacheError(Reason.UNSUPPORTED_COMMAND, why)
    if code:
        raise CommandError(f"{settings.argv[0]} exited with code {code}", ExitCode.VLLM_FAILED)
    raise CacheError(Reason.UNSUPPORTED_COMMAND, "the command started no `vllm serve`")


def _verifiable(command: ServeCommand) -> ServeCommand:
    if command.is_headless or command.options.get("nnodes", "1") != "1":
        why = "a node of a group cannot be started again alone"
    elif not command.has_http:
        why = "a gRPC server cannot be sent the requests that verify it"
    else:
        return command
    raise CacheError(Reason.UNSUPPORTED_COMMAND, f"{why}; its first start fills the cache")


def _patiently(launch: Launch, step: Callable[[], T]) -> T:
    """The service may have been installed a moment ago, and a compile is dear to lose."""
    seconds = 2 * launch.settings.transfer_timeout

    def tell(error: CacheError) -> None:
        say(f"{error}; trying again for up to {seconds:g} s")

    is_wanted = for_seconds(seconds)
    return unless_interrupted(lambda: retrying(step, is_wanted, _LONGEST_PAUSE_SECONDS, tell))


def _wait_for_cache(launch: Launch) -> None:
    """With nowhere to publish to, compiling would only keep a GPU busy."""
    try:
        _patiently(
            launch, lambda: look_up(launch.settings.store, launch.key.digests, ANSWER_SECONDS)
        )
    except CacheError as error:
        if error.reason in (Reason.CACHE_UNAVAILABLE, Reason.ACCESS_DENIED):
            raise


def _pushed(launch: Launch, model: HubModel) -> HubModel:
    """First, so that what is verified is what pods will load."""
    push = push_of(launch.settings, launch.command, model)
    try:
        unless_interrupted(push.run)
    except CacheError as error:
        say(f"cannot push {model.name}: {error}")
    return replace(model, revision=push.commit or model.revision)


def _prewarm(launch: Launch, workspace: Workspace) -> None:
    settings = launch.settings
    served = visit_with_recovery(launch, workspace)
    report = served.report
    report.write(settings.report)
    say(str(report))
    say(f"served {served.answers}")
    if served.findings.send_verdict:
        _patiently(launch, served.findings.send_verdict)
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
        if entry and entry.weights and is_whole and _provable(launch, passed) <= set(entry.checks):
            _advise(served)
            say(f"entry {entry.id} is there already, and has passed every check")
            return
        draft = _pack(launch, workspace, served)
        workspace.reset()  # so that nothing can lean on the first start's files
        second = served
        if settings.leaves_check and report.reason == Reason.NO_ENTRY:
            say("leaving the check in a new process to the first pod")
            draft = draft.having(awaits_check=not _has_dummy_weights(launch))
        elif RESTORED not in passed:
            passed.add(RESTORED)
            second, draft = _check(launch, elsewhere, draft, served)
        _advise(second)
        try:
            if second is not served and second.has_new_files:
                say("adding the kernels that were first built during the check")
                draft = _pack(launch, elsewhere, served).having(processes=draft.manifest.processes)
            draft = draft.having(checks=sorted(_provable(launch, {SERVED, *passed})))
            _patiently(launch, partial(draft.publish, settings.store, settings.transfer_timeout))
        finally:
            shutil.rmtree(elsewhere.outbox, ignore_errors=True)
    report.published = True
    report.write(settings.report)
    say(f"published {draft}")


def _pack(launch: Launch, workspace: Workspace, served: Served) -> Draft:
    namespace = launch.settings.namespace
    draft = pack(workspace, launch.key, namespace, served.answers, served.cold_phases)
    return draft.grown_from(served.origins).having(weights=launch.fingerprint())


def _advise(served: Served) -> None:
    for sentence in served.advice:
        say(f"starts will be partial hits: {sentence}")


def _condemn(
    launch: Launch, why: str, code: ExitCode, entry: Manifest | None = None
) -> CommandError:
    """The rollout may go on, and its first pod would publish the same files unchecked."""
    store, key = launch.settings.store, launch.key.digest

    def send() -> None:
        store.quarantine_key(key, why)
        if entry:
            store.quarantine(entry.id, why)

    try:
        _patiently(launch, partial(within, SEARCH_SECONDS, "the request", send))
        say(f"quarantined launch key {key[:12]}, until a prewarm passes")
    except CacheError as error:
        say(f"could not quarantine launch key {key[:12]}: {error}")
    return CommandError(why, code)


def _has_dummy_weights(launch: Launch) -> bool:
    return str(launch.command.options.get("load-format")).lower() == "dummy"


def _provable(launch: Launch, checks: set[str]) -> set[str]:
    """Dummy weights give every token the same probability, so right and wrong code agree."""
    return {SERVED} if _has_dummy_weights(launch) else checks


def _wants_eager_check(launch: Launch) -> bool:
    configured = COMPILATION_CONFIG in launch.key.inputs["arguments"]
    return {"always": True, "never": False, "auto": configured}[launch.settings.compare_eager]


def _checks_passed(served: Served) -> set[str]:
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


def _check(
    launch: Launch, workspace: Workspace, draft: Draft, first: Served
) -> tuple[Served, Draft]:
    say("checking the entry in a new process, on an empty disk")
    store = draft.as_store()

    def start(starts_early: bool) -> Served:
        anew, plan = replace(launch, began=time.monotonic()), Plan(store, starts_early)
        return visit(anew, workspace, plan, "with the new entry, vLLM")

    def is_in_use() -> bool:
        return all(map(workspace.journal.events, (EntryRestored, WeightsLoaded)))

    try:
        second = start(starts_early=True)
    except NotServedError as error:
        say(f"{error}; starting again with no early processes")
        was_in_use = is_in_use()
        try:
            second, draft = start(starts_early=False), draft.having(processes=[])
        except NotServedError as again:
            if was_in_use and is_in_use():
                raise _condemn(launch, str(again), ExitCode.NOT_RESTORABLE) from None
            raise CommandError(str(again), ExitCode.NOT_RESTORABLE) from None
    say(f"the check: {second.report}")
    if second.entry is None or second.report.outcome is Outcome.BYPASS or second.compiled:
        why = next((graph["message"] for graph in second.compiled), "") or second.report
        raise CommandError(f"the new entry gave no hit: {why}", ExitCode.NOT_RESTORABLE)
    if problem := disagreement(second.answers, first.answers, SAME_CODE_TOLERANCE):
        why = f"the new entry answers otherwise: {problem}"
        raise _condemn(launch, why, ExitCode.NOT_RESTORABLE)
    if _has_dummy_weights(launch):
        say("the entry loads, but with dummy weights its answers cannot be compared")
    return second, draft


def _compare_with_eager(launch: Launch, workspace: Workspace, compiled: Served) -> set[str]:
    """The check's name, if it could be made."""
    if _has_dummy_weights(launch):
        say("skipped the comparison with an eager start: dummy weights would prove nothing")
        return set()
    say("comparing with an eager start")
    eager_launch = replace(launch, command=launch.command.eager())
    source = CacheError(Reason.DISABLED, "an eager start restores nothing")
    try:
        eager = visit(eager_launch, workspace, Plan(source), "eager vLLM")
    except (NotServedError, CacheError) as error:
        say(f"skipped the comparison with an eager start: {error}")
        return set()
    if problem := disagreement(compiled.answers, eager.answers, EAGER_TOLERANCE):
        message = f"the compiled model's output is wrong: against an eager start, {problem}"
        message += "; change the compilation config"
        raise _condemn(launch, message, ExitCode.WRONG_OUTPUT, compiled.entry)
    drift = max(distances(compiled.answers, eager.answers).values())
    own = f"its own noise is {eager.answers.noise:.3g}"
    say(f"the eager start agrees, to within {drift:.3g}; {own}")
    return {EAGER}
