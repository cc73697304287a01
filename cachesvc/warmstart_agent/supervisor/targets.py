"""What the agent can supervise, each with its environment and its test of readiness."""

import json
import os
import time
from abc import ABC, abstractmethod

from warmstart_agent.engine.child import Child, Parent, Process
from warmstart_agent.engine.client import Readiness, remove_dead_socket
from warmstart_agent.engine.command import ServeCommand
from warmstart_agent.engine.entry_points import LATER_VARIABLES
from warmstart_agent.supervisor.ladder import Kind
from warmstart_agent.supervisor.launch import Launch
from warmstart_agent.workspace import Workspace
from warmstart_agent.workspace.journal import (
    Answered,
    Asked,
    EngineBuilt,
    Failed,
    Listening,
    RestoreNeeded,
    WarmedUp,
    WeightsBegun,
)
from warmstart_agent.workspace.kinds import BYTECODE, CACHING_DEFAULTS, bytecode

_PROBE_SECONDS = 2  # from listening to answering
_BAD_ARGUMENTS, _BY_A_SIGNAL = 2, 128


class Target(ABC):
    """For one attempt. Only the thread that watches it asks whether it is ready."""

    is_only_vllm = True  # then a start that makes no progress is a hang
    is_ours_to_start = True
    can_be_asked = False  # once it is ready

    def __init__(self, launch: Launch, workspace: Workspace) -> None:
        self.launch, self.workspace = launch, workspace

    @staticmethod
    def kind(command: ServeCommand) -> Kind:
        return Kind.NODE if command.spans_nodes else Kind.SERVER

    @staticmethod
    def is_at_fault(workspace: Workspace, exit_code: int | None) -> bool:
        """Whether less of Warmstart might mend a failure. There is no code if it was stopped."""
        return exit_code != _BAD_ARGUMENTS

    def start(self, may_stream: bool) -> Process:
        """`may_stream` lets vLLM begin to load its weights before they have all come."""
        environment = self.environment() | self.launch.weights.variables(may_stream)
        return Child(self.launch.command.argv, environment)

    def environment(self) -> dict[str, str]:
        environment = self.workspace.hooked(os.environ) | self.launch.reuse_variables()
        if "PYTHONPYCACHEPREFIX" not in environment and bytecode.is_missing(
            self.launch.installation
        ):
            environment["PYTHONPYCACHEPREFIX"] = str(self.workspace.root / BYTECODE.directory)
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return environment

    @abstractmethod
    def ready_at(self, child: Process) -> float | None:
        """When it became ready, if it has."""

    def clean_up(self) -> None:  # noqa: B027 - most leave nothing behind
        """Called once its process has ended."""


class Server(Target):
    """`vllm serve`, which is ready when /health answers."""

    def __init__(self, launch: Launch, workspace: Workspace) -> None:
        super().__init__(launch, workspace)
        self._readiness = Readiness(launch.command)

    def ready_at(self, child: Process) -> float | None:
        if child.ended.is_set():
            return None
        self.can_be_asked = self._readiness.look()
        if not self._readiness.is_answered:
            self.workspace.note_unready()
        is_ready = self.can_be_asked or self._serves_out_of_reach(child)
        return time.monotonic() if is_ready else None

    def clean_up(self) -> None:
        remove_dead_socket(self.launch.command)

    def _serves_out_of_reach(self, child: Process) -> bool:
        """A server that we cannot probe, as behind client certificates, must not pass for hung."""
        return any(
            event.pid == child.pid and time.monotonic() - event.at > _PROBE_SECONDS
            for event in self.workspace.journal.events(Listening)
        )


class HeadlessNode(Target):
    """Workers whose server is on another node. They are ready when all have warmed up."""

    def ready_at(self, child: Process) -> float | None:
        return _warm_at(self.workspace)


class Program(Target):
    """A Python program, or a gRPC server. It is ready when an engine of its own has answered."""

    is_only_vllm = False

    @staticmethod
    def kind(command: ServeCommand) -> Kind:
        return Kind.PROGRAM

    @staticmethod
    def is_at_fault(workspace: Workspace, exit_code: int | None) -> bool:
        """Not if it failed before vLLM began, in its own code, or beside an idle engine."""
        events = workspace.journal.events
        if not events(RestoreNeeded):
            return False
        if exit_code is None or exit_code > _BY_A_SIGNAL:
            return True
        origins = {event.origin for event in events(Failed)}
        is_idle = _warm_at(workspace) is not None and not events(Asked)
        return Failed.ENGINE in origins or not (is_idle or origins == {Failed.PROGRAM})

    def environment(self) -> dict[str, str]:
        """The caches move only once it imports vLLM: any other program keeps its own."""
        hooked = self.workspace.hooked(os.environ)
        later = {
            name: hooked.pop(name) for name in (*self.workspace.variables(), *CACHING_DEFAULTS)
        } | self.launch.reuse_variables()
        passed_on = self.launch.settings.variables if self.launch.command.is_program else {}
        return {**os.environ, **passed_on, **hooked, LATER_VARIABLES: json.dumps(later)}

    def ready_at(self, child: Process) -> float | None:
        events = self.workspace.journal.events
        if not events(EngineBuilt):  # as one of Ray's workers, for an engine elsewhere
            return _warm_at(self.workspace)
        return next((event.at for event in events(Answered)), None)


class RunningProgram(Program):
    """One that started this agent as it imported vLLM, and waits for a line of variables."""

    is_ours_to_start = False

    def start(self, may_stream: bool) -> Process:
        program = Parent(os.getppid())
        print(json.dumps(dict(self.environment().items() - os.environ.items())), flush=True)
        return program


def target_of(command: ServeCommand) -> type[Target]:
    if command.has_http:
        return Server
    return HeadlessNode if command.is_headless else Program


def _warm_at(workspace: Workspace) -> float | None:
    workers = {event.pid for event in workspace.journal.events(WeightsBegun)}
    warm = {event.pid: event.at for event in workspace.journal.events(WarmedUp)}
    return max(warm.values()) if warm and workers <= warm.keys() else None
