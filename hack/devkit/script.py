"""The frame of a script in hack/: a scratch folder, clean-up on any exit, and one-line errors."""

import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NoReturn

from devkit.local import CheckError, seal_environment
from warmstart_agent.engine.client import RequestError


def step(message: str) -> None:
    print(f"==> {message}", flush=True)


def spread(values: list[float], digits: int = 1) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def run_script(main: Callable[[Path], None]) -> NoReturn:
    seal_environment()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(
            prefix="warmstart-", ignore_cleanup_errors=True
        ) as scratch:
            main(Path(scratch))
    except (CheckError, RequestError) as error:
        sys.exit(f"failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
