"""A start that fails with restored files is tried once without them, to see if they were bad."""

from collections.abc import Callable
from contextlib import suppress

from warmstart_agent.supervisor.attempt import Attempt, run_attempt
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.supervisor.settings import CacheMode
from warmstart_agent.supervisor.start import Start
from warmstart_agent.supervisor.targets import Server
from warmstart_agent.transfer.restore import Restoration
from warmstart_agent.workspace import Workspace
from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.store import ANSWER_SECONDS
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.log import say


def start_with_recovery(
    launch: Launch,
    workspace: Workspace,
    when_ready: Callable[[Start], None],
    give_up: Callable[[Restoration], bool] = lambda _: False,
) -> Attempt:
    suspect, failure = left_unconfirmed(launch, workspace), "was killed"
    if suspect is None:
        attempt = run_attempt(Server(launch, workspace), launch.settings.store, when_ready, give_up)
        if not attempt.failed_with_restored_files:
            workspace.unconfirmed_entry.unlink(missing_ok=True)
            return attempt
        assert attempt.restoration.entry
        suspect, failure = attempt.restoration.entry.id, attempt.failure
    why = f"vLLM {failure} with entry {suspect}"
    say(f"{why}; starting again without it")
    # If this start is killed too, the entry was not the cause.
    workspace.unconfirmed_entry.unlink(missing_ok=True)

    def blame_entry(retry: Start) -> None:
        quarantine(launch, suspect, f"{why}, and started without it")
        when_ready(retry)

    source = CacheError(Reason.RESTORED_START_FAILED, why)
    return run_attempt(Server(launch, workspace), source, blame_entry)


def quarantine(launch: Launch, entry_id: str, why: str) -> None:
    if launch.settings.mode is not CacheMode.READ_WRITE:
        return
    try:
        store = launch.settings.store
        within(ANSWER_SECONDS, "the request", lambda: store.quarantine(entry_id, why))
        say(f"quarantined entry {entry_id}")
    except CacheError as error:
        say(f"could not quarantine entry {entry_id}: {error}")


def left_unconfirmed(launch: Launch, workspace: Workspace) -> str | None:
    """The entry under which the agent itself was killed, as when a container runs out of memory."""
    with suppress(OSError, ValueError):
        launch_key, entry_id = workspace.unconfirmed_entry.read_text().split()
        if launch_key == launch.key.digest and ENTRY_ID.fullmatch(entry_id):
            return entry_id
    return None
