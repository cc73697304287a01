"""`warmstart doctor`: whether vLLM can compile here, and whether the cache can be used."""

import json
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from warmstart_agent.checks import machine
from warmstart_agent.checks.machine import Finding, Status
from warmstart_agent.commands.advice import ADVICE
from warmstart_agent.commands.options import add_machine_options, add_store_options, store_of
from warmstart_agent.engine import internals
from warmstart_agent.key.software import Installation
from warmstart_agent.settings import CacheMode
from warmstart_agent.supervisor.launch import check_program
from warmstart_agent.workspace import Workspace, default_work_dir
from warmstart_agent.workspace.journal import ByContent, FeatureLost, Unsupported
from warmstart_core.flags import Parser, split_command
from warmstart_core.formats.report import Reuse
from warmstart_core.store import ANSWER_SECONDS, Store
from warmstart_core.store.service import ServiceStore
from warmstart_core.util.deadline import within
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_core.util.log import progress
from warmstart_core.util.text import table
from warmstart_core.util.user_dirs import user_cache_dir

_DESCRIPTION = """Check this machine, its vLLM and the cache. Exit with 1 if a check fails.

It looks at the vllm on the path, or at the program of the command after --.

examples:
  warmstart doctor
  warmstart doctor --cache https://cache.example:8470 --token-file token -- /opt/venv/bin/vllm"""
_IMPORT_SECONDS = 300
_FOLDER_REMEDY = "Name a folder with --cache that has room; a group's needs `chmod -R g+rwX` once."
_TRY_THE_HOOK = "from warmstart_agent.hook.features import walk; walk()"


def main(arguments: list[str]) -> int:
    parser = Parser("doctor", _DESCRIPTION, "%(prog)s [options] [-- PROGRAM ...]")
    add_store_options(parser)
    add_machine_options(parser, with_mode=True)
    parser.switch("--json", "print JSON")
    own, argv = split_command(arguments)
    options = parser.parse_args(own)
    if argv:
        check_program(argv[0])
    with progress() as show:
        findings = list(_findings(options, argv[0] if argv else _usual_program(), show))
    failed = any(finding.status is Status.FAILED for finding in findings)
    if options.json:
        print(json.dumps({"ok": not failed, "checks": list(map(asdict, findings))}, indent=2))
    else:
        print(table(row for finding in findings for row in _rows(finding)))
    return int(failed)


def _usual_program() -> str:
    """A vLLM that a script imports need not have its command on the path."""
    return shutil.which("vllm") or sys.executable


def _rows(finding: Finding) -> Iterator[tuple[str, str, str]]:
    yield finding.status, finding.check, finding.message
    if finding.remedy:
        yield "", "", f"to do: {finding.remedy}"


def _findings(options: Namespace, program: str, show: Callable[[str], None]) -> Iterator[Finding]:
    store, software = store_of(options), {}
    try:
        installation = Installation.of(program)
    except CacheError as error:
        yield Finding("vllm", Status.FAILED, str(error), "mend it, or name another vllm after --")
    else:
        software = installation.software()
        show("importing vLLM, to try the hook")
        yield _support(installation, software.get("vllm", "").partition(" ")[0])
        show("trying the compiler")
        yield from machine.toolchain(installation, software)
        yield machine.gpu_driver(software)
    try:
        yield machine.folders(options.work_dir or default_work_dir(user_cache_dir()))
    except CacheError as error:
        yield Finding("folders", Status.FAILED, str(error), "mount a volume for it")
    yield machine.shared_memory(software)
    show("asking the cache")
    yield from _cache(store, CacheMode(options.cache_mode))


def _support(installation: Installation, version: str) -> Finding:
    tested = ", ".join(internals.TESTED)
    if not version:
        message = f"vLLM is not installed in {installation.prefix}"
        return Finding("vllm", Status.FAILED, message, "install it, or name its program after --")
    try:
        why_by_content = internals.why_by_content(installation.source)
        with tempfile.TemporaryDirectory() as folder:
            workspace = Workspace(Path(folder))
            workspace.reset()
            if why_by_content:
                workspace.journal.record(ByContent(why_by_content))
            command = [installation.interpreter, "-c", _TRY_THE_HOOK]
            environment = workspace.hooked(os.environ)
            problem = machine.run_tool(command, folder, environment, _IMPORT_SECONDS)[1]
            lost = {event.message for event in workspace.journal.events(FeatureLost)}
            refusals = workspace.journal.events(Unsupported)
            by_content = workspace.journal.events(ByContent)
    except CacheError as error:
        return Finding("vllm", Status.FAILED, str(error), f"use one of vLLM {tested}")
    except OSError as error:
        return Finding("vllm", Status.SKIPPED, f"there is no temporary folder: {cause(error)}")
    if refusals:
        remedy = f"use one of vLLM {tested}, or a later Warmstart; until then every start compiles"
        return Finding("vllm", Status.FAILED, refusals[0].message, remedy)
    if problem:
        message = f"vLLM {version} cannot be imported: {problem}"
        return Finding("vllm", Status.FAILED, message, "mend any other check, or reinstall vLLM")
    message = f"vLLM {version} has all that the hook uses"
    if by_content:
        message = f"vLLM {version} traces at each start, and reuses by content: {by_content[0].why}"
    if lost:
        message = f"vLLM {version} works, less what is optional: {'; '.join(sorted(lost))}"
    reuse = Reuse.CONTENT if by_content else Reuse.SIGNATURE
    if lost or internals.TESTED.get(".".join(version.split(".")[:2])) != reuse:
        remedy = f"see that warmstart prewarm passes; the tested releases are {tested}"
        return Finding("vllm", Status.WARNING, message, remedy)
    return Finding("vllm", Status.OK, message)


def _cache(store: Store, mode: CacheMode) -> Iterator[Finding]:
    def read() -> None:
        try:
            store.lookup("0" * 64)
        except CacheError as error:
            if error.reason is not Reason.NO_ENTRY:
                raise

    is_service = isinstance(store, ServiceStore)
    skip = "the cache mode is Disabled" if mode is CacheMode.DISABLED else ""
    yield (reading := _tried("cache-read", read, skip, "a look-up was answered", is_service))
    if reading.status is Status.FAILED:
        skip = "the cache cannot be read"
    elif mode is CacheMode.READ_ONLY:
        skip = "the cache mode is ReadOnly"
    yield _tried(
        "cache-write", store.try_writing, skip, "an object was written and removed", is_service
    )


def _tried(
    check: str, step: Callable[[], None], skip: str, success: str, is_service: bool
) -> Finding:
    if skip:
        return Finding(check, Status.SKIPPED, skip)
    try:
        within(ANSWER_SECONDS, "the request", step)
    except CacheError as error:
        remedy = ADVICE[error.reason][1]
        if not is_service:
            remedy = _FOLDER_REMEDY
        return Finding(check, Status.FAILED, str(error), remedy[0].lower() + remedy[1:-1])
    return Finding(check, Status.OK, success)
