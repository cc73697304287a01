"""Starting vLLM on an empty disk, with or without Warmstart, and timing its first answer."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from devkit.local import CheckError, free_port, running, wait_for
from devkit.models import Model
from warmstart_agent.engine.client import Endpoint
from warmstart_agent.engine.command import parse_serve_command

FORKING = {"VLLM_WORKER_MULTIPROC_METHOD": "fork"}  # with a kept disk, stock vLLM's best on a GPU
_START_SECONDS = 3600


@dataclass(frozen=True)
class Start:
    seconds: float  # from launch to the first answer
    tokens: list[int]
    text: str
    report: dict[str, Any]
    log: str
    disk: Path
    cpu_seconds: float = 0  # of all its processes, until then
    mebibytes: float = 0  # likewise, with shared pages counted once


@dataclass(frozen=True)
class Prewarm:
    exit_code: int
    report: dict[str, Any]
    log: str


class Starter:
    """Each start gets a new home, temporary folder and port. Only the weights are kept."""

    def __init__(
        self,
        scratch: Path,
        model: Model,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        program: Sequence[str] = ("vllm", "serve"),
    ) -> None:
        """`program` is what comes before the model."""
        self._scratch, self._model, self._program = scratch, model, program
        self._arguments, self._variables = list(arguments), dict(variables or {})

    def stock(self, kept_disk: Path | None = None) -> Start:
        return self._serve(None, publish=False, kept_disk=kept_disk)

    def run(self, cache: str | Path, *options: str, publish: bool = False) -> Start:
        """With `publish`, wait until the agent has published, or has said why it will not."""
        return self._serve(["run", "--cache", str(cache), *options], publish=publish)

    def prewarm(self, cache: str | Path, *options: str) -> Prewarm:
        with self.launched(["prewarm", "--cache", str(cache), *options]) as (process, _, disk):
            return Prewarm(process.wait(_START_SECONDS), _report(disk), _log(disk))

    def _serve(
        self, agent: list[str] | None, *, publish: bool, kept_disk: Path | None = None
    ) -> Start:
        with self.serving(agent, publish=publish, kept_disk=kept_disk) as (start, _):
            pass
        return replace(start, report=_report(start.disk), log=_log(start.disk))

    @contextmanager
    def serving(
        self, agent: list[str] | None, *, publish: bool, kept_disk: Path | None = None
    ) -> Iterator[tuple[Start, Endpoint]]:
        """`agent` is Warmstart's command and options, or None for stock vLLM."""
        began = time.monotonic()
        with self.launched(agent, kept_disk) as (process, endpoint, disk):

            def is_ready() -> bool:
                if process.poll() is not None:
                    raise CheckError(f"vLLM ended with {process.returncode}:\n{_log(disk)[-6000:]}")
                return endpoint.is_healthy()

            wait_for("vLLM to be ready", is_ready, _START_SECONDS, 0.05)
            choice = endpoint.request("/v1/completions", self._model.request)["choices"][0]
            seconds = time.monotonic() - began
            used = _used_by(process.pid)
            if agent:
                wait_for("the report", lambda: _report(disk), 60)
            if publish:
                wait_for("publishing", lambda: _publishing_ended(_report(disk)), 600)
            answer = (choice["token_ids"], choice["text"])
            yield Start(seconds, *answer, _report(disk), _log(disk), disk, *used), endpoint

    @contextmanager
    def launched(
        self, agent: list[str] | None, kept_disk: Path | None = None
    ) -> Iterator[tuple[subprocess.Popen[bytes], Endpoint, Path]]:
        disk = kept_disk or Path(tempfile.mkdtemp(prefix="disk-", dir=self._scratch))
        disk.mkdir(exist_ok=True)
        words = [self._model.name, *self._model.arguments, *self._arguments]
        words += ["--host", "127.0.0.1", "--port", str(free_port())]
        serve, plain = [*self._program, *words], ["vllm", "serve", *words]
        report = ["--report", str(disk / "report.json")]
        command = ["warmstart", *agent, *report, "--", *serve] if agent else serve
        # Not under `disk`: vLLM makes sockets here, and their paths must be short.
        with (
            _temporary_folder(kept_disk) as temporary,
            running(command, disk / "log", env=self._environment(disk, temporary)) as process,
        ):
            as_a_user = Endpoint(parse_serve_command([*plain, *self._api_key()]), is_agents=False)
            yield process, as_a_user, disk

    def _api_key(self) -> list[str]:
        key = self._variables.get("VLLM_API_KEY")
        return [f"--api-key={key}"] if key else []

    def _environment(self, disk: Path, temporary: str) -> dict[str, str]:
        user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        kept = {"HF_HOME": os.path.join(user_cache, "huggingface"), **os.environ}
        for name in ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            kept.pop(name, None)
        empty = {"HOME": str(disk), "XDG_CACHE_HOME": str(disk / ".cache"), "TMPDIR": temporary}
        return kept | empty | self._variables


def _used_by(pid: int) -> tuple[float, float]:
    seconds = mebibytes = 0.0
    for process in (top := psutil.Process(pid), *top.children(recursive=True)):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
            mebibytes += process.memory_full_info().pss / (1 << 20)
    return seconds, mebibytes


def _temporary_folder(kept_disk: Path | None) -> AbstractContextManager[str]:
    """Inductor keeps its precompiled header there."""
    if kept_disk:
        return nullcontext(str(kept_disk))
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


def _publishing_ended(report: dict[str, Any]) -> bool:
    has_no_news = report["outcome"] == "hit" and "by graph signature" not in report["message"]
    return report["published"] or has_no_news or "not published" in report["message"]


def _report(disk: Path) -> dict[str, Any]:
    path = disk / "report.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _log(disk: Path) -> str:
    return (disk / "log").read_text(errors="replace")


def settled_report(process: subprocess.Popen[bytes], disk: Path) -> dict[str, Any]:
    """For a start that cannot be asked: its report, once it has nothing more to publish."""

    def look() -> dict[str, Any] | None:
        if process.poll() is not None:
            raise CheckError(f"vLLM ended with {process.returncode}:\n{_log(disk)[-6000:]}")
        report = _report(disk)
        return (
            report
            if report and (report["outcome"] == "bypass" or _publishing_ended(report))
            else None
        )

    return dict(wait_for("the report", look, _START_SECONDS))


def prewarm_or_fail(starter: Starter, cache: Path, *options: str) -> None:
    done = starter.prewarm(cache, *options)
    if done.exit_code:
        raise CheckError(f"the prewarm exited with {done.exit_code}:\n{done.log[-6000:]}")


def check_hit(warm: Start, cold: Start) -> None:
    if warm.report["outcome"] != "hit":
        raise CheckError(f"expected a hit, got {warm.report['outcome']}: {warm.report['message']}")
    if warm.tokens != cold.tokens:
        raise CheckError(f"the warm start answered {warm.tokens}, and the cold one {cold.tokens}")
