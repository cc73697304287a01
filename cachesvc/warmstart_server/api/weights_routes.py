"""The routes that only weights need, being large. docs/reference/api.md lists them."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from warmstart_core.store import MAX_URLS, BlobUrls
from warmstart_server.api.parameters import ENTRY, EntryId, Namespace, Reader, Sha256, Writer
from warmstart_server.api.uploads import model_body, small_body
from warmstart_server.api.work import alone
from warmstart_server.catalog import Catalog
from warmstart_server.catalog.presigning import Presigner
from warmstart_server.catalog.usage import Usage


class _Wanted(BaseModel):
    blobs: Annotated[list[Sha256], Field(max_length=MAX_URLS)]
    afresh: bool = False


class _Room(BaseModel):
    size: Annotated[int, Field(ge=0, lt=1 << 60)]


def weights(catalog: Catalog, presigner: Presigner | None, usage: Usage) -> APIRouter:
    routes = APIRouter(prefix=ENTRY)

    @routes.post("/urls")
    async def urls(
        _: Reader, namespace: Namespace, entry_id: EntryId, request: Request
    ) -> dict[str, Any]:
        asked = await model_body(request, _Wanted)
        usage.note_use(namespace, entry_id)  # a download may outlast the grace period
        if presigner is None:
            return asdict(BlobUrls())
        wanted = (namespace, entry_id, asked.blobs, asked.afresh)
        return asdict(await alone(request, presigner.urls, *wanted))

    @routes.put("/room", status_code=204)
    async def room(_: Writer, namespace: Namespace, entry_id: EntryId, request: Request) -> None:
        asked = await model_body(request, _Room)
        await alone(request, catalog.check_room, namespace, entry_id, asked.size)

    @routes.get("/progress")
    async def progress(
        _: Writer, namespace: Namespace, entry_id: EntryId, request: Request
    ) -> Response:
        note = await alone(request, catalog.store(namespace).progress, entry_id)
        return Response(note, media_type="application/json")

    @routes.put("/progress", status_code=204)
    async def note_progress(
        _: Writer, namespace: Namespace, entry_id: EntryId, request: Request
    ) -> None:
        note = await small_body(request)
        await alone(request, catalog.note_progress, namespace, entry_id, note)

    return routes
