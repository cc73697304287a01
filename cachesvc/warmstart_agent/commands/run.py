"""`warmstart run`: the pod's entry point."""

import os
import threading
import time

from warmstart_agent.checks.likely_cause import say_likely_cause
from warmstart_agent.commands.options import parse_settings
from warmstart_agent.engine.child import Child, hold_signals
from warmstart_agent.engine.client import Endpoint
from warmstart_agent.engine.command import ServeCommand, parse_serve_command, program_command
from warmstart_agent.key.software import is_python
from warmstart_agent.supervisor.after_ready import Publisher
from warmstart_agent.supervisor.attempt import POLL_SECONDS
from warmstart_agent.supervisor.launch import check_invocation, draining, prepare_launch
from warmstart_agent.supervisor.program import run_program
from warmstart_agent.supervisor.recovery import start_with_recovery
from warmstart_agent.supervisor.send_report import Reporter
from warmstart_agent.supervisor.settings import CacheMode, Settings
from warmstart_agent.supervisor.start import Start
from warmstart_core.formats.report import Report, now
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say


def main(arguments: list[str]) -> int:
    settings = parse_settings("run", arguments)
    check_invocation(settings)
    hold_signals()
    command, is_program = None, is_python(settings.argv[0])
    try:
        if not is_program:
            command = draining(parse_serve_command(settings.argv), settings.drain_timeout)
        if settings.mode is CacheMode.DISABLED:
            raise CacheError(Reason.DISABLED, "the cache mode is Disabled")
        launch = prepare_launch(settings, command or program_command(settings.argv))
    except CacheError as why:
        return _bypass(settings, command, Report.bypass(why))
    with launch.claim_workspace() as workspace:
        if is_program:
            return run_program(launch, workspace)
        attempt = start_with_recovery(launch, workspace, _report_and_publish)
        if attempt.failed:
            say_likely_cause(settings.argv[0], attempt.exit_code, workspace)
        return attempt.exit_code


def _report_and_publish(start: Start) -> None:
    publisher = Publisher(start, lambda: start.exercise(thorough=False))
    publisher.publish_first()
    pause = start.launch.settings.republish_after
    while not start.child.ended.wait(pause):
        if publisher.publish_news():  # a server that never stops compiling must not flood the store
            pause *= 2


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
                report.time, report.phases = now(), {"other": report.ready_seconds}
                Reporter(settings, report).announce()
                return

    threading.Thread(target=report_when_ready, daemon=True).start()
    code = child.wait()
    if code and report.ready_seconds is None and not child.interrupted:
        say_likely_cause(settings.argv[0], code, None)
    return code
