"""The routes that tell of starts, and help to explain them. docs/reference/api.md lists them."""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from warmstart_core.admin.inventory import claims
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Manifest
from warmstart_core.formats.report import MAX_REPORT_BYTES, Outcome, Report
from warmstart_core.store.bucket import read_small
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason, cause
from warmstart_server.api.parameters import (
    EntryReader,
    HolderId,
    Namespace,
    PodUid,
    Reader,
    ReportReader,
    Writer,
    may_see,
)
from warmstart_server.api.uploads import declared_size, model_body, small_body
from warmstart_server.api.work import alone, shared
from warmstart_server.catalog import Catalog
from warmstart_server.catalog.reports import Reports
from warmstart_server.catalog.sharing import Sharing
from warmstart_server.metrics.starts import StartMetrics
from warmstart_server.security.access import Action, RefusalError, forbidden

_MOST_HOLDERS = 10_000

T = TypeVar("T")


class _Holders(BaseModel):
    holders: Annotated[set[str], Field(max_length=_MOST_HOLDERS)]


def starts(catalog: Catalog, sharing: Sharing, metrics: StartMetrics) -> APIRouter:
    routes, bucket = APIRouter(prefix="/namespaces/{namespace}"), catalog.bucket
    reports = Reports(bucket, metrics)

    @routes.put("/reports", status_code=204)
    async def take_report(caller: Reader, namespace: Namespace, request: Request) -> None:
        report = await _document(request, _of_a_start)
        await alone(request, reports.take, namespace, caller.pod_uid, report)

    @routes.get("/reports/{pod_uid}")
    async def give_report(
        _: ReportReader, namespace: Namespace, pod_uid: PodUid, request: Request
    ) -> Response:
        data = await alone(request, read_small, bucket, layout.report(namespace, pod_uid))
        if data is None:
            raise CacheError(Reason.NO_ENTRY, f"pod {pod_uid} has sent no report")
        return Response(data, media_type="application/json")

    def keys_of(namespace: str, holders: set[str]) -> dict[str, dict[str, bool]]:
        has_entry = cache(partial(sharing.has_entry, namespace))
        found: dict[str, dict[str, bool]] = {holder: {} for holder in holders}
        for holder, launch_key in claims(bucket, namespace):
            if holder in holders:
                found[holder][launch_key] = has_entry(launch_key)
        return found

    @routes.get("/holders/{holder}")
    async def give_keys(
        _: ReportReader, namespace: Namespace, holder: HolderId, request: Request
    ) -> dict[str, bool]:
        return (await alone(request, keys_of, namespace, {holder}))[holder]

    @routes.post("/holders")
    async def give_all_keys(
        _: ReportReader, namespace: Namespace, request: Request
    ) -> dict[str, dict[str, bool]]:
        asked = await model_body(request, _Holders)
        return await alone(request, keys_of, namespace, asked.holders)

    @routes.post("/nearest")
    async def nearest(caller: EntryReader, namespace: Namespace, request: Request) -> Response:
        inputs = await _document(request, _inputs)

        def search() -> tuple[Manifest, str]:
            found, alike = sharing.nearest(namespace, inputs)
            return found, json.dumps(json.loads(found.encode()) | {"alike": alike})

        found, answer = await shared(request, digest(inputs), search)
        if not may_see(caller, found.namespace, found.id):
            raise forbidden(Action.READ, namespace)
        return Response(answer, media_type="application/json")

    @routes.put("/probe", status_code=204)
    async def probe(_: Writer, namespace: Namespace, request: Request) -> None:
        await alone(request, catalog.store(namespace).try_writing)

    return routes


async def _document(request: Request, read: Callable[[Any], T]) -> T:
    if declared_size(request) > MAX_REPORT_BYTES:
        message = f"the request is past the limit of {MAX_REPORT_BYTES >> 20} MiB"
        raise RefusalError(413, Reason.LIMIT_EXCEEDED, message)
    try:
        return read(json.loads(await small_body(request)))
    except (ValueError, RecursionError) as error:
        message = f"cannot read the request: {cause(error)}"
        raise RefusalError(400, Reason.UNSUPPORTED_COMMAND, message) from None


def _of_a_start(document: Any) -> Report:
    report = Report.of(document)
    if report.ready_seconds is None and report.outcome is not Outcome.BYPASS and not report.phase:
        raise ValueError("it has no ready_seconds")
    report.encode()  # which fails on one that is nested too deeply
    return report


def _inputs(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    digest(document)  # which fails on one that is nested too deeply
    return document
