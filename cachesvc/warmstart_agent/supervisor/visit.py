"""A prewarm's starts: each is sent every kind of request, and is then stopped."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from warmstart_agent.checks.likely_cause import likely_cause
from warmstart_agent.engine.answers import Answers
from warmstart_agent.engine.client import Endpoint, RequestError
from warmstart_agent.engine.sample_requests import exercise
from warmstart_agent.supervisor.attempt import Stock
from warmstart_agent.supervisor.ladder import Failure
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.loop import Loop, Use
from warmstart_agent.supervisor.restorer import Source
from warmstart_agent.supervisor.start import Start, media_of
from warmstart_agent.supervisor.targets import Server
from warmstart_agent.workspace import Workspace, compilers
from warmstart_agent.workspace.kinds import NOT_COMPILED
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.report import Report
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason


@dataclass(frozen=True)
class Served:
    """A start that answered all of our requests."""

    start: Start
    report: Report
    answers: Answers
    advice: list[str]  # on builds that no entry can prevent

    @property
    def entry(self) -> Manifest | None:
        return self.start.own_entry

    @property
    def compiled(self) -> list[dict[str, Any]]:
        return [graph for graph in self.report.graphs if graph["source"] != "cache"]

    @property
    def has_new_files(self) -> bool:
        kinds = (counts for name, counts in self.report.kinds.items() if name not in NOT_COMPILED)
        return bool(self.report.late_files) or any(counts["new"] for counts in kinds)


class NotServedError(CommandError):
    def __init__(self, failure: str, failures: Sequence[Failure] = ()) -> None:
        super().__init__(failure, ExitCode.VLLM_FAILED)
        self.failures = failures


def visit(launch: Launch, workspace: Workspace, what: str, trial: Source | None = None) -> Served:
    """Raises NotServedError, CacheError, or InterruptedError after a signal."""
    use = _Visit(launch, workspace)
    loop = Loop(replace(launch, began=time.monotonic()), workspace, Server, trial)
    attempt = loop.run(use)
    if attempt.was_interrupted:
        raise InterruptedError
    if attempt.complaint:
        raise NotServedError(f"{what} {attempt.complaint}", loop.failures)
    if not (attempt.was_ready and use.result):
        failure = f"{what} exited with code {attempt.exit_code} before it was ready"
        why = likely_cause(launch.command.argv[0], attempt.exit_code, workspace)
        raise NotServedError(f"{failure}; {why}" if why else failure, loop.failures)
    if isinstance(use.result, Exception):
        raise use.result
    return use.result


class _Visit(Use):
    holds_requests = True

    def __init__(self, launch: Launch, workspace: Workspace) -> None:
        self._launch, self._workspace = launch, workspace
        self.result: Served | CacheError | NotServedError | None = None

    def ask(self, start: Start) -> Answers | None:
        try:
            answers = start.exercise(thorough=True)
        except CacheError as declined:
            self.result = declined
            return None
        except RequestError as error:
            if start.can_be_asked:
                raise
            why = f"the server is out of the agent's reach, so it cannot be verified: {error}"
            self.result = CacheError(Reason.UNSUPPORTED_COMMAND, why)
            return None
        advice = compilers.uncarried(start.workspace) if start.own_entry else []
        # The report now, with the time at which it became healthy.
        self.result = Served(start, start.report(), answers, advice)
        return answers

    def begin(self, start: Start) -> None:
        if isinstance(self.result, Served):
            self.result = replace(self.result, start=start)  # with the judgement
        start.child.stop()

    def begin_as_stock(self, stock: Stock) -> None:
        """Whose fault it is decides on the rollout."""
        launch, self.result = self._launch, NotServedError("vLLM ended during a request")
        try:
            endpoint = Endpoint(launch.command, lambda: stock.child.interrupted)
            exercise(endpoint, media_of(self._workspace), on_cpu=launch.on_cpu, thorough=True)
            self.result = stock.why
        except RequestError as error:
            self.result = NotServedError(f"vLLM did not serve ({error})")
        except CacheError:  # it declines our requests, and may well serve its users
            self.result = stock.why
        finally:
            stock.child.stop()
