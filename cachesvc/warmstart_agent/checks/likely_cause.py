"""After a start that failed: vLLM's first error, and what the machine lacks."""

from contextlib import suppress

from warmstart_agent.checks import machine
from warmstart_agent.checks.machine import Finding, Status
from warmstart_agent.key.software import Installation
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import Failed, WeightsBegun
from warmstart_core.util.errors import CacheError
from warmstart_core.util.redaction import redact_urls

_BAD_ARGUMENTS = 2


def likely_cause(program: str, exit_code: int, workspace: Workspace | None) -> str:
    """It may be empty. With no workspace, how far vLLM got is not known."""
    if exit_code == _BAD_ARGUMENTS:
        return ""
    errors = workspace.journal.events(Failed) if workspace else []
    first = [f"its first error was {redact_urls(event.error)}" for event in errors[:1]]
    return "; ".join(filter(None, [*first, _what_the_machine_lacks(program, workspace)]))


def _what_the_machine_lacks(program: str, workspace: Workspace | None) -> str:
    findings: list[Finding] = []
    with suppress(CacheError, OSError):
        installation = Installation.of(program)
        software = installation.software()
        if "vllm" not in software:
            return ""
        if workspace is None or workspace.journal.events(WeightsBegun):  # or nothing was compiled
            findings += machine.toolchain(installation, software)
        findings += [machine.gpu_driver(software), machine.shared_memory(software)]
        findings += [machine.folders(workspace.slot)] if workspace else []
    failed = [one for one in findings if one.status is Status.FAILED]
    suspects = failed or [one for one in findings if one.status is Status.WARNING]
    named = "; ".join(f"{one.message}: {one.remedy}" for one in suspects)
    return named and f"{'the likely' if failed else 'a possible'} cause is that {named}"
