"""The routes that agents use. docs/reference/api.md lists them."""

import logging
from functools import partial
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.types import Send

from warmstart_core.formats.manifest import EAGER, ENTRY_ID, Manifest, holds_weights
from warmstart_core.util.errors import CacheError, Reason
from warmstart_server.api.parameters import (
    ENTRY,
    Digest,
    EntryId,
    EntryReader,
    Followers,
    Holder,
    Namespace,
    Reader,
    Voucher,
    Writer,
    may_see,
)
from warmstart_server.api.uploads import (
    Uploads,
    VerifiedBody,
    declared_size,
    model_body,
    small_body,
)
from warmstart_server.api.work import alone, shared
from warmstart_server.catalog import Catalog
from warmstart_server.catalog.blob_cache import Download, Downloads
from warmstart_server.catalog.sharing import Sharing
from warmstart_server.catalog.usage import Usage
from warmstart_server.metrics import Metrics
from warmstart_server.security.access import Action, Caller, forbidden

_MAX_NOTE_BYTES = 4096
_KEY = "/namespaces/{namespace}/keys/{launch_key}"

_log = logging.getLogger(__name__)


def reading(
    catalog: Catalog, sharing: Sharing, downloads: Downloads, usage: Usage, metrics: Metrics
) -> APIRouter:
    routes = APIRouter()

    async def used(
        manifest: Manifest, namespace: str, caller: Caller, holder: str | None
    ) -> Response:
        if not may_see(caller, manifest.namespace, manifest.id):
            raise forbidden(Action.READ, namespace)
        usage.note_use(manifest.namespace, manifest.id)
        if holder and caller.may(Action.READ, namespace):
            is_vouched = await caller.ask(Action.PUBLISH, namespace)
            is_vouched |= usage.is_first_of(caller.pod_uid, holder)
            for place in {namespace, manifest.namespace}:  # the entry may be a shared one
                usage.note_holder(place, holder, manifest.launch_key, is_vouched)
        return Response(manifest.encode(), media_type="application/json")

    @routes.get(_KEY)
    async def lookup(
        caller: EntryReader,
        namespace: Namespace,
        launch_key: Digest,
        request: Request,
        holder: Holder = None,
    ) -> Response:
        found = await shared(request, None, partial(sharing.lookup, namespace, launch_key))
        return await used(found, namespace, caller, holder)

    @routes.get("/namespaces/{namespace}/graphs/{graph_signature}")
    async def find(
        caller: EntryReader,
        namespace: Namespace,
        graph_signature: Digest,
        request: Request,
        holder: Holder = None,
    ) -> Response:
        found = await shared(request, None, partial(sharing.find, namespace, graph_signature))
        return await used(found, namespace, caller, holder)

    @routes.get(_KEY + "/rung")
    async def get_rung(
        _: Reader, namespace: Namespace, launch_key: Digest, request: Request
    ) -> dict[str, int]:
        return {"rung": await alone(request, catalog.store(namespace).rung, launch_key)}

    @routes.get(ENTRY + "/manifest")
    async def get_manifest(
        _: EntryReader, namespace: Namespace, entry_id: EntryId, request: Request
    ) -> Response:
        def read() -> Manifest:
            return catalog.store(sharing.home_of(namespace, entry_id)).manifest(entry_id)

        return Response((await shared(request, None, read)).encode(), media_type="application/json")

    @routes.get(ENTRY + "/blobs/{sha256}")
    async def get_blob(
        _: EntryReader,
        namespace: Namespace,
        entry_id: EntryId,
        sha256: Digest,
        request: Request,
        then: Followers = None,
    ) -> Response:
        if sharing.namespaces:
            namespace = await alone(request, sharing.home_of, namespace, entry_id)
        # A check or an export reads what is really stored, and does not count as a use.
        afresh = request.headers.get("cache-control") == "no-cache"
        skips_copy = afresh or holds_weights(entry_id)  # one model would push out every other copy
        download = await downloads.open((namespace, entry_id, sha256), skips_copy, then or ())
        if not afresh:
            usage.note_use(namespace, entry_id)
        metrics.blob_bytes.labels("sent").inc(download.size)
        return _BlobResponse(download, metrics)

    return routes


def writing(catalog: Catalog, sharing: Sharing, uploads: Uploads, metrics: Metrics) -> APIRouter:
    routes = APIRouter()

    @routes.put(ENTRY + "/blobs/{sha256}", status_code=204)
    async def put_blob(
        _: Writer, namespace: Namespace, entry_id: EntryId, sha256: Digest, request: Request
    ) -> None:
        size, body = declared_size(request), VerifiedBody(request.stream(), sha256)
        with uploads.admit(namespace, size):
            await to_thread.run_sync(catalog.put_blob, namespace, entry_id, sha256, body, size)
        metrics.blob_bytes.labels("received").inc(size)

    @routes.put(ENTRY + "/manifest", status_code=204)
    async def commit(
        caller: Writer,
        namespace: Namespace,
        entry_id: EntryId,
        request: Request,
        holder: Holder = None,
    ) -> None:
        manifest = Manifest.decode(await small_body(request))
        if (manifest.namespace, manifest.id) != (namespace, entry_id):
            raise CacheError(Reason.CORRUPT_ENTRY, "the manifest is for another namespace or entry")
        if _is_serving_pod(caller, namespace):
            if manifest.is_prewarmed or EAGER in manifest.checks:
                raise CacheError(Reason.UNTRUSTED, "a serving pod cannot claim a prewarm's checks")
            manifest = manifest.marked(by_serving_pod=True)
        await alone(request, catalog.commit, manifest, holder)

    @routes.put(ENTRY + "/check", status_code=204)
    async def vouch(_: Voucher, namespace: Namespace, entry_id: EntryId, request: Request) -> None:
        await alone(request, catalog.vouch, namespace, entry_id)

    @routes.put(ENTRY + "/quarantine", status_code=204)
    async def quarantine(
        caller: Writer, namespace: Namespace, entry_id: EntryId, request: Request
    ) -> None:
        verdict = (entry_id, await _note(request), _is_serving_pod(caller, namespace))
        # Also if its client has gone, as a pod that crashes does.
        await to_thread.run_sync(sharing.quarantine, namespace, *verdict)

    @routes.put(_KEY + "/quarantine", status_code=204)
    async def quarantine_key(
        _: Writer, namespace: Namespace, launch_key: Digest, request: Request
    ) -> None:
        why = await _note(request)
        await to_thread.run_sync(catalog.quarantine_key, namespace, launch_key, why)

    @routes.put(_KEY + "/lease")
    async def lease(
        caller: Writer, namespace: Namespace, launch_key: Digest, request: Request
    ) -> dict[str, bool]:
        asked = await model_body(request, _Lease)
        if asked.seconds and _is_serving_pod(caller, namespace):  # before it packs and uploads
            await alone(request, catalog.store(namespace).check_open_to_pods, launch_key)
        place = (namespace, launch_key, asked.publisher, asked.seconds)
        return {"granted": await alone(request, catalog.lease, *place)}

    @routes.put(_KEY + "/rung", status_code=204)
    async def set_rung(
        _: Writer, namespace: Namespace, launch_key: Digest, request: Request
    ) -> None:
        asked = await model_body(request, _Rung)
        await alone(request, catalog.store(namespace).set_rung, launch_key, asked.rung)

    return routes


def _is_serving_pod(caller: Caller, namespace: str) -> bool:
    """Any other caller's answer is remembered from the route's own check."""
    return not caller.may(Action.WRITE, namespace)


class _Rung(BaseModel):
    rung: Annotated[int, Field(ge=0, le=100)]


class _Lease(BaseModel):
    publisher: Annotated[str, Field(pattern=f"^{ENTRY_ID.pattern}$")]
    seconds: Annotated[float, Field(ge=0)]


async def _note(request: Request) -> str:
    return (await small_body(request))[:_MAX_NOTE_BYTES].decode(errors="replace")


class _BlobResponse(StreamingResponse):
    def __init__(self, download: Download, metrics: Metrics) -> None:
        headers = {"Content-Length": str(download.size)}
        super().__init__(download.pieces, headers=headers, media_type="application/gzip")
        self._metrics = metrics

    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except CacheError as error:  # the connection is closed, and the agent sees a short body
            self._metrics.errors.labels("store").inc()
            _log.error("%s", error)
