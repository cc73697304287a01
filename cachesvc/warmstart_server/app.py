"""The HTTP routes. docs/service.md lists them."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated

from anyio import to_thread
from fastapi import FastAPI, Path, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from warmstart_agent.errors import CacheError, Reason
from warmstart_agent.manifest import ENTRY_ID, MAX_MANIFEST_BYTES, NAMESPACE, SHA256, Manifest
from warmstart_agent.store import CHUNK
from warmstart_server.catalog import Catalog
from warmstart_server.metrics import Metrics
from warmstart_server.uploads import VerifiedBody

Namespace = Annotated[str, Path(pattern=f"^{NAMESPACE.pattern}$")]
EntryId = Annotated[str, Path(pattern=f"^{ENTRY_ID.pattern}$")]
Digest = Annotated[str, Path(pattern=f"^{SHA256.pattern}$")]

_ENTRY = "/v1/namespaces/{namespace}/entries/{entry_id}"
_MAX_NOTE_BYTES = 4096

_log = logging.getLogger(__name__)


def create_app(catalog: Catalog, metrics: Metrics) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.exception_handler(CacheError)
    async def refuse(request: Request, error: CacheError) -> Response:
        status = 404 if request.method == "GET" else 400
        if error.reason is Reason.CACHE_UNAVAILABLE:
            status = 503
            metrics.errors.labels("store").inc()
            _log.error("%s", error)
        return JSONResponse({"reason": error.reason, "message": str(error)}, status)

    @app.exception_handler(ClientDisconnect)
    async def abandon(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @app.get("/healthz")
    async def alive() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    def ready() -> Response:
        catalog.store("default").probe()
        return PlainTextResponse("ok\n")

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/namespaces/{namespace}/keys/{launch_key}")
    def lookup(namespace: Namespace, launch_key: Digest) -> Response:
        manifest = catalog.lookup(namespace, launch_key)
        return Response(manifest.encode(), media_type="application/json")

    @app.get(_ENTRY + "/blobs/{sha256}")
    def get_blob(namespace: Namespace, entry_id: EntryId, sha256: Digest) -> Response:
        stack = ExitStack()
        # Opened before the response begins, so that a missing blob can still be a 404.
        content = stack.enter_context(catalog.store(namespace).open_blob(entry_id, sha256))

        def chunks() -> Iterator[bytes]:
            with stack:
                while chunk := content.read(CHUNK):
                    metrics.blob_bytes.labels("sent").inc(len(chunk))
                    yield chunk

        return StreamingResponse(chunks(), media_type="application/gzip")

    @app.put(_ENTRY + "/blobs/{sha256}", status_code=204)
    def put_blob(namespace: Namespace, entry_id: EntryId, sha256: Digest, request: Request) -> None:
        body = VerifiedBody(request.stream(), sha256)
        size = int(request.headers.get("content-length", 0))
        catalog.store(namespace).put_blob(entry_id, sha256, body, size)
        metrics.blob_bytes.labels("received").inc(body.size)

    @app.put(_ENTRY + "/manifest", status_code=204)
    async def commit(namespace: Namespace, entry_id: EntryId, request: Request) -> None:
        manifest = Manifest.decode(await _start_of(request, MAX_MANIFEST_BYTES + 1))
        if (manifest.namespace, manifest.id) != (namespace, entry_id):
            raise CacheError(Reason.CORRUPT_ENTRY, "the manifest is for another namespace or entry")
        await to_thread.run_sync(catalog.commit, manifest)

    @app.put(_ENTRY + "/quarantine", status_code=204)
    async def quarantine(namespace: Namespace, entry_id: EntryId, request: Request) -> None:
        why = (await _start_of(request, _MAX_NOTE_BYTES)).decode(errors="replace")
        await to_thread.run_sync(catalog.quarantine, namespace, entry_id, why)

    return app


async def _start_of(request: Request, size: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) >= size:
            break
    return bytes(body[:size])
