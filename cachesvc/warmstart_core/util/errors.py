"""Two kinds of trouble: the user's, which stops the command, and the cache's, which does not."""

from enum import IntEnum, StrEnum


class ExitCode(IntEnum):
    """Warmstart's own exit codes. The operator reads a prewarm's to decide on the rollout."""

    OK = 0
    USAGE = 2
    CACHE_UNAVAILABLE = 10
    NOT_RESTORABLE = 11
    UNSUPPORTED = 12
    VLLM_FAILED = 20
    WRONG_OUTPUT = 21
    CANNOT_EXECUTE = 126
    COMMAND_NOT_FOUND = 127


class Reason(StrEnum):
    """Why a start had its outcome. The agent's commands/advice.py explains each."""

    RESTORED = "Restored"
    NO_ENTRY = "NoEntry"
    CACHE_UNAVAILABLE = "CacheUnavailable"
    ACCESS_DENIED = "AccessDenied"
    LIMIT_EXCEEDED = "LimitExceeded"
    UNTRUSTED = "Untrusted"
    UNVERIFIED = "Unverified"
    CORRUPT_ENTRY = "CorruptEntry"
    NEWER_FORMAT = "NewerFormat"
    QUARANTINED = "Quarantined"
    RESTORE_FAILED = "RestoreFailed"
    RESTORED_START_FAILED = "RestoredStartFailed"
    NO_GRAPH = "NoGraph"
    SIGNATURE_CHANGED = "SignatureChanged"
    FACT_CHANGED = "FactChanged"
    LOAD_FAILED = "LoadFailed"
    RANKS_DISAGREE = "RanksDisagree"
    UNSHAREABLE = "Unshareable"
    KERNELS_BUILT = "KernelsBuilt"
    DISABLED = "Disabled"
    UNSUPPORTED_COMMAND = "UnsupportedCommand"
    UNSUPPORTED_VLLM = "UnsupportedVllm"
    HOOKED_START_FAILED = "HookedStartFailed"
    WORK_DIR_UNUSABLE = "WorkDirUnusable"
    START_FAILED = "StartFailed"
    AGENT_FAILED = "AgentFailed"


class CommandError(Exception):
    """Ends the command with one line and no traceback."""

    def __init__(self, message: str, code: int = ExitCode.USAGE) -> None:
        super().__init__(message)
        self.code = code


class CacheError(Exception):
    """Something was not, or cannot be, taken from the cache. It costs a compile at most."""

    def __init__(self, reason: Reason, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.is_transient = is_transient or reason is Reason.CACHE_UNAVAILABLE


def cause(error: BaseException) -> str:
    """An error as a phrase for a one-line message."""
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return " ".join(text.split()) or type(error).__name__
