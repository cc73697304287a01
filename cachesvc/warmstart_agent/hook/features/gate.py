"""Keeping users and probes waiting for the moment in which the agent checks the first answer."""

import asyncio
import os
import threading
import time
from typing import Any

from warmstart_agent.engine.client import OWN_REQUEST, OWN_REQUEST_ID
from warmstart_agent.hook import variables
from warmstart_agent.hook.features.base import Feature
from warmstart_agent.hook.session import IS_PROGRAM, record, workspace
from warmstart_agent.hook.wrapping import Stock, wrap
from warmstart_agent.workspace.gate import Hold
from warmstart_agent.workspace.journal import Listening, MediaAccepted

_PATIENCE_SECONDS = 2  # the agent may be unable to reach this server, or it may be a plugin's
_POLL_SECONDS = 0.01
_OWN_HEADER = OWN_REQUEST.lower().encode()


_GATE = Feature(
    "holding requests during the check",
    {"uvicorn.server": "Server.startup"},
    {"uvicorn.config": "loaded_app"},
    is_gate=True,
)
_ENGINE_GATE = Feature(
    "holding the Rust front end's requests during the check",
    {"vllm.v1.engine.core": "EngineCoreProc._handle_client_request"},
    {"vllm.v1.engine.core": "input_queue"},
    is_gate=True,
    is_checked_later=True,
)
_MEDIA = Feature(
    "trying a model with images and audio",
    {"vllm.multimodal.processing.context": "BaseProcessingInfo.allowed_mm_limits.func"},
)


@_GATE.patch
def _hold_requests(uvicorn: Any) -> None:
    @wrap(uvicorn.Server, "startup")
    async def startup(stock: Stock, server: Any, *args: Any, **kwargs: Any) -> None:
        workspace.note_unready()
        variables.watch(IS_PROGRAM)
        held = None
        with _GATE.guarded():
            held = _HeldApplication(server.config) if workspace.gate.hold else None
        await stock(server, *args, **kwargs)
        if held:
            held.note_listening()
        record(Listening())  # so that a server which cannot be probed does not pass for hung


@_ENGINE_GATE.patch
def _hold_in_the_engine(core: Any) -> None:
    """That front end has no uvicorn. Its probes pass, but no user's request reaches the model."""
    if os.environ.get("VLLM_USE_RUST_FRONTEND", "0") == "0" or not _ENGINE_GATE.is_supported():
        return
    owner, stock_handle = core.EngineCoreProc, core.EngineCoreProc._handle_client_request
    is_open = threading.Event()

    def put_back(engine: Any, message: tuple[Any, Any]) -> None:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while (hold := workspace.gate.hold) and (
            hold != Hold.WAITING or time.monotonic() < give_up
        ):
            time.sleep(_POLL_SECONDS)
        is_open.set()
        engine.input_queue.put(message)

    @wrap(owner, "_handle_client_request")
    def handle(stock: Stock, engine: Any, kind: Any, request: Any) -> Any:
        if is_open.is_set() or not workspace.gate.hold:
            owner._handle_client_request = stock_handle
        elif kind.name == "ADD" and OWN_REQUEST_ID not in request[0].request_id:
            threading.Thread(target=put_back, args=(engine, (kind, request)), daemon=True).start()
            return None
        return stock(engine, kind, request)


@_MEDIA.patch
def _announce_media(context: Any) -> None:
    """No route says whether a model takes images or audio, and asking blindly fills the log."""

    @wrap(context.BaseProcessingInfo.allowed_mm_limits, "func")
    def allowed(stock: Stock, info: Any) -> Any:
        found = stock(info)
        with _MEDIA.guarded():
            record(MediaAccepted([name for name in found if found[name]]))
        return found


class _HeldApplication:
    """Stands in for uvicorn's application. Later connections get the application itself."""

    def __init__(self, config: Any) -> None:
        self._config, self._application = config, config.loaded_app
        config.loaded_app = self

    def note_listening(self) -> None:
        def give_up() -> None:
            if workspace.gate.hold in (Hold.WAITING, None):
                self._step_aside()

        asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, give_up)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        is_exempt = scope["type"] != "http" or _OWN_HEADER in dict(scope["headers"])
        while self._config.loaded_app is self and not is_exempt:
            if (hold := workspace.gate.hold) is Hold.REFUSING:
                await send({"type": "http.response.start", "status": 503, "headers": []})
                await send({"type": "http.response.body"})
                return
            if hold is None:
                self._step_aside()
            else:
                await asyncio.sleep(_POLL_SECONDS)
        await self._application(scope, receive, send)

    def _step_aside(self) -> None:
        self._config.loaded_app = self._application
