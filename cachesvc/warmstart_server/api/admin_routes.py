"""The routes of `warmstart cache` and of the operator. docs/reference/api.md lists them."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from warmstart_core.admin import Policy, Summary
from warmstart_core.admin.pins import write_pins
from warmstart_server.api.parameters import (
    ENTRIES,
    ENTRY,
    EntryId,
    EntryReader,
    Namespace,
    Pinner,
    Reader,
    Remover,
    may_see,
)
from warmstart_server.api.uploads import model_body, small_body
from warmstart_server.api.work import alone, shared
from warmstart_server.catalog import Catalog


class _Collect(BaseModel, extra="forbid"):
    max_age: Annotated[float, Field(ge=0)] | None = None
    max_size: Annotated[int, Field(ge=0)] | None = None
    weights_max_size: Annotated[int, Field(ge=0)] | None = None
    grace: Annotated[float, Field(ge=0)] | None = None
    dry_run: bool = False


def upkeep(catalog: Catalog, cluster: Callable[[], str]) -> APIRouter:
    routes = APIRouter()

    async def listing(request: Request, *asked: Any) -> list[Summary]:
        return await shared(request, asked, partial(catalog.admin.entries, *asked))

    @routes.get("/entries")
    async def list_all(
        _: Reader, request: Request, prefix: str = "", by_index: bool = False
    ) -> Response:
        return _listed(await listing(request, None, prefix, by_index))

    @routes.get(ENTRIES)
    async def list_namespace(
        caller: EntryReader,
        namespace: Namespace,
        request: Request,
        prefix: str = "",
        by_index: bool = False,
    ) -> Response:
        entries = await listing(request, namespace, prefix, by_index)
        return _listed([one for one in entries if may_see(caller, namespace, one.id)])

    @routes.delete(ENTRY, status_code=204)
    async def remove(_: Remover, namespace: Namespace, entry_id: EntryId, request: Request) -> None:
        await alone(request, catalog.admin.remove, namespace, entry_id)

    async def collect(request: Request, namespace: str | None) -> dict[str, Any]:
        asked = await model_body(request, _Collect)
        policy = Policy(asked.max_age, asked.max_size, asked.grace, asked.weights_max_size)
        return asdict(await alone(request, catalog.collect, policy, asked.dry_run, namespace))

    @routes.post("/gc")
    async def collect_all(_: Remover, request: Request) -> dict[str, Any]:
        return await collect(request, None)

    @routes.post("/namespaces/{namespace}/gc")
    async def collect_one(_: Remover, namespace: Namespace, request: Request) -> dict[str, Any]:
        return await collect(request, namespace)

    def sign(namespace: str | None) -> dict[str, int]:
        count = catalog.admin.sign_again(namespace)
        catalog.admin.catch_up()
        return {"signed_anew": count}

    @routes.post("/signatures")
    async def sign_all(_: Remover, request: Request) -> dict[str, int]:
        return await alone(request, sign, None)

    @routes.post("/namespaces/{namespace}/signatures")
    async def sign_one(_: Remover, namespace: Namespace, request: Request) -> dict[str, int]:
        return await alone(request, sign, namespace)

    @routes.put("/pins", status_code=204)
    async def pin(operator: Pinner, request: Request) -> None:
        pins = await small_body(request)
        await alone(request, lambda: write_pins(catalog.bucket, cluster(), operator.name, pins))

    return routes


def _listed(entries: list[Summary]) -> Response:
    return Response(
        json.dumps({"entries": list(map(vars, entries))}), media_type="application/json"
    )
