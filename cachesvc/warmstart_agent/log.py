"""Warmstart's own lines. They go to standard error, so that vLLM's output stays vLLM's."""

import contextlib
import sys
from collections.abc import Callable, Iterator


def say(message: str) -> None:
    # One write, so that the line is not interleaved with vLLM's; a closed pipe must not stop us.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"warmstart: {' '.join(message.splitlines())}\n")
        sys.stderr.flush()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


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
