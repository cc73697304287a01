"""The routes of `warmstart cache` and of the operator. docs/reference/api.md lists them."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from warmstart_core.admin import Policy
from warmstart_core.admin.pins import write_pins
from warmstart_core.store.bucket import Bucket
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
from warmstart_server.catalog import Catalog


class _Collect(BaseModel, extra="forbid"):
    max_age: Annotated[float, Field(ge=0)] | None = None
    max_size: Annotated[int, Field(ge=0)] | None = None
    weights_max_size: Annotated[int, Field(ge=0)] | None = None
    grace: Annotated[float, Field(ge=0)] | None = None
    dry_run: bool = False


def upkeep(catalog: Catalog, bucket: Bucket, cluster: Callable[[], str]) -> APIRouter:
    routes = APIRouter()

    @routes.get("/entries")
    def list_all(_: Reader) -> dict[str, Any]:
        return {"entries": [asdict(entry) for entry in catalog.admin.entries(None)]}

    @routes.get(ENTRIES)
    def list_namespace(caller: EntryReader, namespace: Namespace) -> dict[str, Any]:
        entries = catalog.admin.entries(namespace)
        return {"entries": [asdict(one) for one in entries if may_see(caller, namespace, one.id)]}

    @routes.delete(ENTRY, status_code=204)
    def remove(_: Remover, namespace: Namespace, entry_id: EntryId) -> None:
        catalog.admin.remove(namespace, entry_id)

    async def collect(request: Request, namespace: str | None) -> dict[str, Any]:
        asked = await model_body(request, _Collect)
        policy = Policy(asked.max_age, asked.max_size, asked.grace, asked.weights_max_size)
        done = await to_thread.run_sync(catalog.collect, policy, asked.dry_run, namespace)
        await to_thread.run_sync(catalog.signers.count)
        return asdict(done)

    @routes.post("/gc")
    async def collect_all(_: Remover, request: Request) -> dict[str, Any]:
        return await collect(request, None)

    @routes.post("/namespaces/{namespace}/gc")
    async def collect_one(_: Remover, namespace: Namespace, request: Request) -> dict[str, Any]:
        return await collect(request, namespace)

    def sign(namespace: str | None) -> dict[str, int]:
        count = catalog.admin.sign_again(namespace)
        catalog.signers.count()
        return {"signed_anew": count}

    @routes.post("/signatures")
    def sign_all(_: Remover) -> dict[str, int]:
        return sign(None)

    @routes.post("/namespaces/{namespace}/signatures")
    def sign_one(_: Remover, namespace: Namespace) -> dict[str, int]:
        return sign(namespace)

    @routes.put("/pins", status_code=204)
    async def pin(operator: Pinner, request: Request) -> None:
        pins = await small_body(request)
        await to_thread.run_sync(lambda: write_pins(bucket, cluster(), operator.name, pins))

    return routes
