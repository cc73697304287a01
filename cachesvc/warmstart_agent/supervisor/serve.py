"""What `warmstart run` does: start the command, whatever it is, and report on it."""

import os
from dataclasses import replace

from warmstart_agent.checks.likely_cause import likely_cause
from warmstart_agent.engine.command import ServeCommand, parse_serve_command, program_command
from warmstart_agent.engine.entry_points import IMPORTED_VARIABLE, is_python, server_head
from warmstart_agent.engine.hub_models import at_commit
from warmstart_agent.report.sending import Reporter
from warmstart_agent.settings import CacheMode, Settings
from warmstart_agent.supervisor.attempt import Attempt, run_stock
from warmstart_agent.supervisor.launch import Launch, prepare_launch, take_over, with_serving_flags
from warmstart_agent.supervisor.launcher import Launcher, Notes, launching
from warmstart_agent.supervisor.loop import Loop
from warmstart_agent.supervisor.targets import RunningProgram, target_of
from warmstart_agent.supervisor.uses import RunningAProgram, Serving
from warmstart_agent.weights.downloads import fetching, wanted_models
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import RestoreNeeded
from warmstart_core.formats.report import Outcome, Report
from warmstart_core.util.deadline import Task
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say


def serve(settings: Settings) -> int:
    settings, command = take_over(settings), None
    try:
        if server_head(settings.argv):
            command = with_serving_flags(parse_serve_command(settings.argv), settings)
            command = at_commit(command, settings.commits)
            command = replace(command, program=Notes.from_above().program or command.program)
        _check_enabled(settings)
        if command:
            return _supervise(prepare_launch(settings, command), Notes(None))
        with launching(settings) as launcher:
            if not is_python(settings.argv[0]):
                return _run_launcher(settings, launcher)
            passing_on = replace(settings, variables=launcher.variables)
            try:
                launch = prepare_launch(passing_on, program_command(settings.argv))
            except CacheError as error:
                if error.reason is not Reason.UNSUPPORTED_VLLM:
                    raise
                return _run_launcher(settings, launcher)  # it may start another Python's vLLM
            return _supervise(launch, launcher.notes)
    except CacheError as why:
        return _bypass(settings, command, why)


def work_beside(settings: Settings) -> None:
    """For a program that is running already, and has started this agent. Raises CacheError."""
    _check_enabled(settings)
    launch = prepare_launch(replace(settings, variables={}), program_command(settings.argv))
    imported = os.environ.pop(IMPORTED_VARIABLE, "").split()
    if "vllm" in imported and (early := set(imported) & set(launch.installation.plugins)):
        message = f"the plugin {min(early)} was imported too soon to see what it reads"
        raise CacheError(Reason.UNSUPPORTED_COMMAND, f"{message}: call warmstart.enable() first")
    with launch.claim_workspace() as workspace, RunningAProgram(settings) as use:
        Loop(launch, workspace, RunningProgram).run(use)


def _check_enabled(settings: Settings) -> None:
    if settings.mode is CacheMode.DISABLED:
        raise CacheError(Reason.DISABLED, "the cache mode is Disabled")


def _supervise(launch: Launch, below: Notes) -> int:
    settings, command, target = launch.settings, launch.command, target_of(launch.command)
    models = wanted_models(settings, command)
    with (
        launch.claim_workspace() as workspace,
        fetching(launch.weights_context(workspace), models, workspace.slot) as weights,
    ):
        use = Serving(settings, command) if target.is_only_vllm else RunningAProgram(settings)
        with use:
            attempt = Loop(replace(launch, weights=weights), workspace, target).run(use)
        if attempt.was_ready or use.reporter or below.was_found:
            return attempt.status
        if target.is_only_vllm:
            _report_failure(settings, attempt, workspace, launch.key.digest)
            return attempt.status
        _count_bypass(settings, "vLLM answered no request of the program")
        if workspace.journal.events(RestoreNeeded):  # it imported vLLM
            _say_failure(settings, attempt, workspace)
        return attempt.status


def _bypass(settings: Settings, command: ServeCommand | None, why: CacheError) -> int:
    with Serving(settings, command) as use:
        attempt = run_stock(command or settings.argv, why, use.begin_as_stock)
    if not (attempt.was_ready or use.reporter):
        _report_failure(settings, attempt)
    return attempt.status


def _say_failure(settings: Settings, attempt: Attempt, workspace: Workspace | None) -> str:
    if attempt.was_interrupted:
        failure = "vLLM was stopped by a signal before it was ready"
        say(failure + ("; the next start keeps the kernels that it finished" if workspace else ""))
        return failure
    failure = f"vLLM {attempt.failure} before it was ready"
    if attempt.failed and (why := likely_cause(settings.argv[0], attempt.exit_code, workspace)):
        say(f"error: {(failure := f'{failure}; {why}')}")
    return failure


def _report_failure(
    settings: Settings, attempt: Attempt, workspace: Workspace | None = None, key: str | None = None
) -> None:
    """Only in the file: the service counts starts, and this was none."""
    outcome = Outcome.BYPASS if attempt.bypass else Outcome.MISS
    message = _say_failure(settings, attempt, workspace)
    Report(outcome, Reason.START_FAILED, message, launch_key=key).write(settings.report)


def _run_launcher(settings: Settings, launcher: Launcher) -> int:
    child = launcher.start()

    def watch() -> str:
        if why := launcher.wait_for_vllm(child, settings.hang_timeout):
            say(str(_count_bypass(settings, why)))
        return why

    watching = Task(watch)
    code = child.wait()
    if not (watching.result() or launcher.notes.was_found):
        say(str(_count_bypass(settings, "the command started no vLLM that the agent could see")))
    return code


def _count_bypass(settings: Settings, why: str) -> Report:
    report = Report.bypass(CacheError(Reason.UNSUPPORTED_COMMAND, why))
    (reporter := Reporter(settings, report)).announce()
    reporter.wait_for_first_try()
    return report
