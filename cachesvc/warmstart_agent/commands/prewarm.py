"""`warmstart prewarm`: compile, verify, publish and exit. The exit code says what went wrong."""

from warmstart_agent.commands.options import parse_settings
from warmstart_agent.supervisor.prewarm import prewarm
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason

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


def main(arguments: list[str]) -> int:
    try:
        return prewarm(parse_settings("prewarm", arguments))
    except InterruptedError:
        raise CommandError("interrupted; nothing was published", _INTERRUPTED) from None
    except CacheError as error:
        code = _EXIT_CODES.get(error.reason, ExitCode.UNSUPPORTED)
        raise CommandError(f"nothing was published ({error.reason}): {error}", code) from None
