"""Running a request's work on a thread: in its namespace's own lane, and only if it is wanted."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from starlette.requests import ClientDisconnect, Request

_TURN_SECONDS = 2
_WIDTH = 16  # threads for a namespace's reads, and as many for its writes

T = TypeVar("T")

_lanes: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
_turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


@dataclass
class _Batch:
    requests: list[Request] = field(default_factory=list)
    task: "asyncio.Task[Any] | None" = None


_waiting: dict[Hashable, _Batch] = {}


async def alone(request: Request, work: Callable[..., T], *arguments: Any) -> T:
    """Read the request's body first."""
    async with _lane(request):
        return await _unless_abandoned([request], partial(work, *arguments))


async def shared(request: Request, name: Hashable, work: Callable[[], T]) -> T:
    """Requests of one name share a run, but none that began before they came: it may be stale."""
    name = (request.url.path, name)
    if not (batch := _waiting.get(name)):
        batch = _waiting[name] = _Batch()
        batch.task = asyncio.create_task(_run(name, batch, work))
    batch.requests.append(request)
    assert batch.task
    result: T = await asyncio.shield(batch.task)
    return result


async def _run(name: Hashable, batch: _Batch, work: Callable[[], T]) -> T:
    turn = _turns.setdefault(name, asyncio.Lock())
    has_turn = False
    with suppress(TimeoutError):  # one run that hangs must not take later ones with it
        has_turn = await asyncio.wait_for(turn.acquire(), _TURN_SECONDS)
    try:
        async with _lane(batch.requests[0]):
            del _waiting[name]
            return await _unless_abandoned(batch.requests, work)
    finally:
        if has_turn:
            turn.release()


def _lane(request: Request) -> asyncio.Semaphore:
    name = (request.path_params.get("namespace", request.url.path), request.method == "GET")
    return _lanes.setdefault(name, asyncio.Semaphore(_WIDTH))


async def _unless_abandoned(requests: list[Request], work: Callable[[], T]) -> T:
    for request in reversed(requests):
        if not await request.is_disconnected():
            return await to_thread.run_sync(work, limiter=CapacityLimiter(1))
    raise ClientDisconnect
