"""`warmstart run`: the pod's entry point."""

import os
import shutil
import threading
import time

from warmstart_agent.attempt import POLL_SECONDS, Attempt
from warmstart_agent.endpoint import Endpoint, RequestError
from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.exercise import exercise
from warmstart_agent.launch import check_invocation, draining, prepare_launch
from warmstart_agent.log import say
from warmstart_agent.process import Child, hold_signals
from warmstart_agent.publish import pack
from warmstart_agent.recovery import start_with_recovery
from warmstart_agent.report import Report
from warmstart_agent.serve_command import ServeCommand, parse_serve_command
from warmstart_agent.settings import CacheMode, Settings, parse_settings
from warmstart_agent.workspace import claim_workspace


def main(arguments: list[str]) -> int:
    settings = parse_settings("run", arguments)
    check_invocation(settings)
    hold_signals()
    command = None
    try:
        command = draining(parse_serve_command(settings.argv), settings.drain_timeout)
        if settings.mode is CacheMode.DISABLED:
            raise CacheError(Reason.DISABLED, "the cache mode is Disabled")
        launch = prepare_launch(settings, command)
    except CacheError as why:
        return _bypass(settings, command, Report.bypass(why))
    with claim_workspace(launch.work_dir) as workspace:
        return start_with_recovery(launch, workspace, _report_and_publish).exit_code


def _report_and_publish(attempt: Attempt) -> None:
    launch, settings = attempt.launch, attempt.launch.settings
    report = attempt.report()
    report.write(settings.report)
    say(str(report))
    if not report.has_news:
        return
    try:
        if settings.mode is CacheMode.READ_ONLY:
            raise CacheError(Reason.DISABLED, "the cache mode is ReadOnly")
        draft = pack(attempt.workspace, launch.key, settings.namespace, exercise(launch.command))
        draft.publish(settings.store, settings.transfer_timeout)
        report.published = True
        say(f"published {draft}")
    except (CacheError, RequestError) as error:
        report.message += f"; not published: {error}"
        say(f"not published: {error}")
    report.write(settings.report)
    shutil.rmtree(attempt.workspace.outbox, ignore_errors=True)


def _bypass(settings: Settings, command: ServeCommand | None, report: Report) -> int:
    """Run the command once, as it is."""
    began = time.monotonic()
    say(str(report))
    if command is None:  # nothing says when it is ready
        report.write(settings.report)
        return Child(settings.argv, os.environ).wait()
    child, endpoint = Child(command.argv, os.environ), Endpoint(command)

    def report_when_ready() -> None:
        while not child.ended.wait(POLL_SECONDS):
            if endpoint.is_healthy():
                report.ready_seconds = round(time.monotonic() - began, 2)
                report.write(settings.report)
                return

    threading.Thread(target=report_when_ready, daemon=True).start()
    return child.wait()
