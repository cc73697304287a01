"""Warmstart's own lines. They go to standard error, so that vLLM's output stays vLLM's."""

import contextlib
import sys


def say(message: str) -> None:
    # One write, so that the line is not interleaved with vLLM's; a closed pipe must not stop us.
    with contextlib.suppress(OSError):
        sys.stderr.write(f"warmstart: {' '.join(message.splitlines())}\n")
        sys.stderr.flush()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"
