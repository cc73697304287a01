"""What `warmstart prewarm` does: compile, verify and publish."""

import math
import shutil
from dataclasses import replace
from functools import partial

from warmstart_agent.engine.child import unless_interrupted
from warmstart_agent.engine.command import ServeCommand, parse_serve_command
from warmstart_agent.engine.entry_points import server_head
from warmstart_agent.engine.hub_models import HubModel, at_commit
from warmstart_agent.settings import Settings
from warmstart_agent.supervisor.check import earlier_answers
from warmstart_agent.supervisor.launch import Launch, prepare_launch, take_over
from warmstart_agent.supervisor.launcher import launching
from warmstart_agent.supervisor.verify import (
    check_restored,
    checks_passed,
    compare_with_eager,
    has_dummy_weights,
    patiently,
    provable,
    wants_eager_check,
)
from warmstart_agent.supervisor.visit import Served, visit
from warmstart_agent.transfer.pack import Draft, pack
from warmstart_agent.transfer.restore import look_up
from warmstart_agent.weights.download import Context
from warmstart_agent.weights.downloads import fetching, wanted_models
from warmstart_agent.weights.push import with_references
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import EAGER, RESTORED, SERVED
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason
from warmstart_core.util.log import say


def prewarm(settings: Settings) -> int:
    """Raises CacheError, CommandError, or InterruptedError after a signal."""
    settings = take_over(settings)
    try:
        return _prewarm_server(settings) if server_head(settings.argv) else _prewarm_below(settings)
    except (CacheError, CommandError, InterruptedError) as error:
        if settings.report and not settings.report.exists():
            why = str(error) or "it was stopped by a signal before vLLM was ready"
            failed = Report(Outcome.MISS, Reason.START_FAILED, why)
            (Report.bypass(error) if isinstance(error, CacheError) else failed).write(
                settings.report
            )
        raise


def _prewarm_server(settings: Settings) -> int:
    command = at_commit(_verifiable(parse_serve_command(settings.argv)), settings.commits)
    launch = prepare_launch(settings, command)
    with launch.claim_workspace() as workspace:
        try:
            _wait_for_cache(launch)
            context = launch.weights_context(workspace)
            models = _pushed(context, wanted_models(settings, command))
            with fetching(context, models, workspace.slot) as weights:
                _prewarm(replace(launch, weights=weights), workspace)
                unless_interrupted(partial(weights.give_back, may_push=False))
        finally:
            shutil.rmtree(workspace.outbox, ignore_errors=True)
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


def _wait_for_cache(launch: Launch) -> None:
    """With nowhere to publish to, compiling would only keep a GPU busy."""
    try:
        patiently(
            launch, lambda: look_up(launch.settings.store, launch.key.digests, ANSWER_SECONDS)
        )
    except CacheError as error:
        if error.reason in (Reason.CACHE_UNAVAILABLE, Reason.ACCESS_DENIED):
            raise


def _pushed(context: Context, models: list[HubModel]) -> list[HubModel]:
    """First, so that what is verified is what pods will load."""
    pushes = list(map(context.push, models))
    for push in with_references(pushes, context.settings.commits):
        try:
            unless_interrupted(push.run)
        except CacheError as error:
            say(f"cannot push {push.model.name}: {error}")
    return [replace(one.model, revision=one.commit or one.model.revision) for one in pushes]


def _prewarm(launch: Launch, workspace: Workspace) -> None:
    settings = launch.settings
    served = visit(launch, workspace, "vLLM")
    report = served.report
    report.write(settings.report)
    say(str(report))
    say(f"served {served.answers}")
    if served.start.send_verdict:
        patiently(launch, served.start.send_verdict)
    if report.outcome is Outcome.BYPASS:
        raise CacheError(Reason(report.reason), report.message)
    passed = checks_passed(served)
    with launch.claim_workspace() as elsewhere:
        # This comes first: wrong output must hold a rollout even if the entry is of no use.
        if EAGER not in passed and wants_eager_check(launch):
            passed |= compare_with_eager(launch, elsewhere, served)
        for graph in report.graphs:
            if graph["reason"] == Reason.UNSHAREABLE:
                raise CacheError(Reason.UNSHAREABLE, graph["message"])
        entry = served.entry
        is_whole = RESTORED in passed and not served.has_new_files
        if entry and entry.weights and is_whole and provable(launch, passed) <= set(entry.checks):
            _advise(served)
            say(f"entry {entry.id} is there already, and has passed every check")
            return
        draft = _pack(launch, workspace, served)
        workspace.reset()  # so that nothing can lean on the first start's files
        second = served
        if settings.leaves_check and report.reason == Reason.NO_ENTRY:
            say("leaving the check in a new process to the first pod")
            draft = draft.having(awaits_check=not has_dummy_weights(launch))
        elif RESTORED not in passed:
            passed.add(RESTORED)
            second, draft = check_restored(launch, elsewhere, draft, served)
        _advise(second)
        try:
            if second is not served and second.has_new_files:
                say("adding the kernels that were first built during the check")
                first = draft.manifest
                draft = _pack(launch, elsewhere, served).having(processes=first.processes)
                draft = draft.also_using(first.usage)
            draft = draft.having(checks=sorted(provable(launch, {SERVED, *passed})))
            patiently(launch, partial(draft.publish, settings.store, settings.transfer_timeout))
        finally:
            shutil.rmtree(elsewhere.outbox, ignore_errors=True)
    report.published = True
    report.write(settings.report)
    say(f"published {draft}")


def _pack(launch: Launch, workspace: Workspace, served: Served) -> Draft:
    start, weights = served.start, launch.fingerprints()[0]
    cold, origins = start.cold_phases(served.report), start.restorer.restoration.origins
    draft = pack(workspace, launch.key, launch.settings.namespace, served.answers, cold)
    earlier = earlier_answers(served.entry, weights) if served.entry else {}
    draft = draft.grown_from(origins).also_using(start.restorer.restoration.usage)
    return draft.having(weights=weights, earlier_answers=earlier)


def _advise(served: Served) -> None:
    for sentence in served.advice:
        say(f"starts will be partial hits: {sentence}")
