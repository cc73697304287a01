"""Warmstart's own lines. They go to standard error, so that vLLM's output stays vLLM's."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_HEARTBEAT_SECONDS = 30


def say(message: str) -> None:
    # One write, so that the line is not interleaved with vLLM's; a closed pipe must not stop us.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"warmstart: {' '.join(message.splitlines())}\n")
        sys.stderr.flush()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


class Heartbeat:
    """Whole lines, since vLLM writes to the same terminal. A log gets none."""

    def __init__(self, began: float) -> None:
        self._began = self._said = began

    def beat(self, activity: Callable[[], str]) -> None:
        if (now := time.monotonic()) - self._said >= _HEARTBEAT_SECONDS:
            self._said = now
            if sys.stderr and sys.stderr.isatty():
                say(f"{now - self._began:.0f} s: vLLM is {activity()}")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A line that each message overwrites, at a terminal only."""

    def show(message: str) -> None:
        if sys.stderr.isatty():
            sys.stderr.write(f"\r\x1b[K{message}")
            sys.stderr.flush()

    try:
        yield show
    finally:
        show("")
