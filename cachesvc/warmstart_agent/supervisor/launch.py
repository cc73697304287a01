"""What is known about a command before vLLM starts."""

import math
import os
import shutil
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from warmstart_agent.engine import compilation_config, internals, shortcuts
from warmstart_agent.engine.child import hold_signals
from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.entry_points import INJECT_VARIABLE, restore_python_path
from warmstart_agent.key import LaunchKey, launch_key
from warmstart_agent.key.hardware import cpu
from warmstart_agent.key.software import Installation, is_cpu_build
from warmstart_agent.key.weights import fingerprints
from warmstart_agent.legacy.keys import environment_of
from warmstart_agent.settings import Settings
from warmstart_agent.weights.download import Context
from warmstart_agent.weights.downloads import Weights, context_of
from warmstart_agent.workspace import Workspace, claim_workspace, default_work_dir, unboot
from warmstart_core.formats.report import clear_report
from warmstart_core.formats.vllm_flags import COMPILATION_CONFIG
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, CommandError, ExitCode, Reason, cause
from warmstart_core.util.log import say
from warmstart_core.util.user_dirs import user_cache_dir

_FLAG_SOURCES = (
    "vllm/engine/arg_utils.py",
    *(f"vllm/entrypoints/{folder}/cli_args.py" for folder in ("common", "launchers", "openai")),
)


@dataclass(frozen=True)
class Launch:
    settings: Settings
    command: ServeCommand
    installation: Installation
    key: LaunchKey
    work_dir: Path
    began: float
    why_by_content: str  # empty if graphs are loaded by signature
    weights: Weights = field(default_factory=Weights)

    @property
    def on_cpu(self) -> bool:
        return is_cpu_build(self.key.inputs["software"])

    @property
    def preload(self) -> str | None:
        """Forking, and importing out of turn, are the default only where they are tested."""
        modes = {"auto": "full" if self.on_cpu else "safe", "off": None}
        return modes.get(self.settings.preload, self.settings.preload)

    @property
    def stamp(self) -> str:
        """What kernels on this disk must have been built for. A GPU's key leaves out the CPU."""
        return digest([self.key.digest, self.key.driver, cpu()])

    def for_the_hook(self, takes_shortcuts: bool) -> dict[str, Any]:
        return {
            "prefix": self.installation.prefix,
            "launch": self.key.environment(),
            "former_launches": list(map(environment_of, self.key.formers)),
            "was_program": self.command.program is not None,
            "ignored": self.settings.ignored,
            "plugins": self.installation.plugins,
            "shortcuts": shortcuts.wanted() if takes_shortcuts else [],
        }

    def reuse_variables(self) -> dict[str, str]:
        source = self.installation.source
        return internals.variables_by_content(os.environ, source) if self.why_by_content else {}

    def fingerprints(self) -> list[str]:
        folder = self.weights.folders().get(self.command.model)
        return fingerprints(self.command, self.settings.ignored, folder)

    def weights_context(self, workspace: Workspace) -> Context:
        return context_of(self.settings, self.command, self.installation.source, workspace.slot)

    def claim_workspace(self) -> AbstractContextManager[Workspace]:
        return claim_workspace(self.work_dir, self.settings.extra_caches, self.key.driver)


def check_program(program: str) -> None:
    if not shutil.which(program) and not Path(program).exists():
        raise CommandError(f"command not found: {program}", ExitCode.COMMAND_NOT_FOUND)


def take_over(settings: Settings) -> Settings:
    """As the process that vLLM runs below. Less a report that cannot be written."""
    check_program(settings.argv[0])
    hold_signals()
    os.environ.pop(INJECT_VARIABLE, None)
    with suppress(OSError):
        restore_python_path()
    unboot()
    try:
        if settings.report:
            clear_report(settings.report)
    except OSError as error:
        say(f"cannot write the report {settings.report}: {cause(error)}; going on without it")
        return replace(settings, report=None)
    return settings


def with_serving_flags(command: ServeCommand, settings: Settings) -> ServeCommand:
    """Only those that this vLLM has, since an older one would refuse to start."""
    wanted = {
        # Without it, vLLM aborts requests at SIGTERM.
        "shutdown-timeout": settings.drain_timeout and math.ceil(settings.drain_timeout),
        "disable-access-log-for-endpoints": settings.quiet_probes and "/health,/metrics",
    }
    flags = {name: value for name, value in wanted.items() if value and name not in command.options}
    with suppress(CacheError, OSError):
        found = map(Installation.of(command.argv[0]).find, _FLAG_SOURCES) if flags else ()
        source = b"".join(file.read_bytes() for file in found if file).replace(b"_", b"-")
        added = [f"--{name}={value}" for name, value in flags.items() if name.encode() in source]
        return replace(command, argv=[*command.argv, *added])
    return command


def prepare_launch(settings: Settings, command: ServeCommand) -> Launch:
    """Raises CacheError where the cache cannot be tried."""
    began = time.monotonic()
    work_dir = settings.work_dir or default_work_dir(user_cache_dir())
    installation, key, why = inspect_launch(command, settings.extra_caches, settings.ignored)
    return Launch(settings, command, installation, key, work_dir, began, why)


def inspect_launch(
    command: ServeCommand, extra_caches: list[str], ignored: list[str]
) -> tuple[Installation, LaunchKey, str]:
    """With the reason for reusing by content, if there is one."""
    if word := command.unread_config:
        say(f"vLLM ignores {word}, and so does the launch key: write --config FILE, as two words")
    try:
        installation = Installation.of(command.argv[0])
        config = None if command.is_program else command.options.get(COMPILATION_CONFIG)
        if config:
            compilation_config.check_keys(config, installation.source)
        why_by_content = internals.why_by_content(installation.source)
        key = launch_key(command, installation, extra_caches, ignored)
    except OSError as error:
        message = f"cannot compute the launch key: {error.filename}: {cause(error)}"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
    except (ValueError, LookupError, TypeError) as error:  # a file is not as we know it
        message = f"cannot compute the launch key: {error!r}"
        raise CacheError(Reason.UNSUPPORTED_VLLM, message) from None
    return installation, key, why_by_content
