"""A prewarm's checks of what it has compiled. docs/concepts/prewarm.md says what each proves."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from warmstart_agent.engine.answers import (
    EAGER_TOLERANCE,
    SAME_CODE_TOLERANCE,
    Answers,
    disagreement,
    distances,
)
from warmstart_agent.engine.child import unless_interrupted
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.visit import NotServedError, Served, visit
from warmstart_agent.transfer.pack import Draft
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import EAGER, RESTORED, SERVED, Manifest
from warmstart_core.formats.report import Outcome
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG
from warmstart_core.store import SEARCH_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason
from warmstart_core.util.log import say
from warmstart_core.util.records import from_json
from warmstart_core.util.retry import for_seconds, retrying

_LONGEST_PAUSE_SECONDS = 5

T = TypeVar("T")


def patiently(launch: Launch, step: Callable[[], T]) -> T:
    """The service may have been installed a moment ago, and a compile is dear to lose."""
    seconds = 2 * launch.settings.transfer_timeout

    def tell(error: CacheError) -> None:
        say(f"{error}; trying again for up to {seconds:g} s")

    is_wanted = for_seconds(seconds)
    return unless_interrupted(lambda: retrying(step, is_wanted, _LONGEST_PAUSE_SECONDS, tell))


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
        patiently(launch, partial(within, SEARCH_SECONDS, "the request", send))
        say(f"quarantined launch key {key[:12]}, until a prewarm passes")
    except CacheError as error:
        say(f"could not quarantine launch key {key[:12]}: {error}")
    return CommandError(why, code)


def has_dummy_weights(launch: Launch) -> bool:
    return str(launch.command.options.get("load-format")).lower() == "dummy"


def provable(launch: Launch, checks: set[str]) -> set[str]:
    """Dummy weights give every token the same probability, so right and wrong code agree."""
    return {SERVED} if has_dummy_weights(launch) else checks


def wants_eager_check(launch: Launch) -> bool:
    configured = COMPILATION_CONFIG in launch.key.inputs["arguments"]
    return {"always": True, "never": False, "auto": configured}[launch.settings.compare_eager]


def checks_passed(served: Served) -> set[str]:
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


def check_restored(
    launch: Launch, workspace: Workspace, draft: Draft, first: Served
) -> tuple[Served, Draft]:
    say("checking the entry in a new process, on an empty disk")
    try:
        second = visit(launch, workspace, "with the new entry, vLLM", trial=draft.as_store())
    except NotServedError as error:
        if len(error.failures) > 1 and all(one.entry and one.had_weights for one in error.failures):
            raise _condemn(launch, str(error), ExitCode.NOT_RESTORABLE) from None
        raise CommandError(str(error), ExitCode.NOT_RESTORABLE) from None
    if not second.start.restorer.plan.starts_early:
        draft = draft.having(processes=[])
    say(f"the check: {second.report}")
    if second.entry is None or second.report.outcome is Outcome.BYPASS or second.compiled:
        why = next((graph["message"] for graph in second.compiled), "") or second.report
        raise CommandError(f"the new entry gave no hit: {why}", ExitCode.NOT_RESTORABLE)
    if problem := disagreement(second.answers, first.answers, SAME_CODE_TOLERANCE):
        why = f"the new entry answers otherwise: {problem}"
        raise _condemn(launch, why, ExitCode.NOT_RESTORABLE)
    if has_dummy_weights(launch):
        say("the entry loads, but with dummy weights its answers cannot be compared")
    return second, draft


def compare_with_eager(launch: Launch, workspace: Workspace, compiled: Served) -> set[str]:
    """The check's name, if it could be made."""
    if has_dummy_weights(launch):
        say("skipped the comparison with an eager start: dummy weights would prove nothing")
        return set()
    say("comparing with an eager start")
    eager_launch = replace(launch, command=launch.command.eager())
    source = CacheError(Reason.DISABLED, "an eager start restores nothing")
    try:
        eager = visit(eager_launch, workspace, "eager vLLM", trial=source)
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
