"""The HTTP application: its probes, and how a refusal is answered."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio import to_thread
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from warmstart_core.util.errors import CacheError, Reason
from warmstart_server.api.work import shared
from warmstart_server.backends.kube import KubeError
from warmstart_server.catalog import Catalog
from warmstart_server.metrics import Metrics
from warmstart_server.security.access import Authenticator, RefusalError

_STATUSES = {Reason.CACHE_UNAVAILABLE: 503, Reason.LIMIT_EXCEEDED: 413, Reason.NO_ENTRY: 404}

_log = logging.getLogger(__name__)


def create_app(
    catalog: Catalog,
    authenticator: Authenticator,
    shared_namespaces: list[str],
    routers: list[APIRouter],
    metrics: Metrics,
    threads: int,
) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = threads
        yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.authenticator, app.state.shared = authenticator, shared_namespaces
    for router in routers:
        app.include_router(router, prefix="/v1")

    @app.exception_handler(CacheError)
    async def refuse(request: Request, error: CacheError) -> Response:
        status = _STATUSES.get(error.reason, 404 if request.method == "GET" else 400)
        if error.reason is Reason.CACHE_UNAVAILABLE:
            metrics.errors.labels("kubernetes" if isinstance(error, KubeError) else "store").inc()
            _log.error("%s", error)
        elif error.reason in (Reason.ACCESS_DENIED, Reason.LIMIT_EXCEEDED):
            metrics.refusals.labels(error.reason).inc()
        return JSONResponse(
            {"reason": error.reason, "message": str(error)},
            error.status if isinstance(error, RefusalError) else status,
            {"Connection": "close"},  # or the rest of a refused body would still be read
        )

    @app.exception_handler(ClientDisconnect)
    async def abandon(request: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=400)

    @app.get("/healthz")
    async def alive() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def ready(request: Request) -> Response:
        await shared(request, None, catalog.probe)
        if catalog.last_upload_failed:  # still ready, or a full volume would end the hits too
            return PlainTextResponse("reading only: the store failed the last upload\n")
        return PlainTextResponse("ok\n")

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
