"""Whose work is done, and when; and how often a start is counted."""

import asyncio
import json
import threading
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from starlette.requests import ClientDisconnect

from warmstart_core.formats.report import Outcome, Report
from warmstart_core.store.folder import Folder
from warmstart_core.util.errors import CacheError
from warmstart_server.api.uploads import Uploads
from warmstart_server.api.work import alone, shared
from warmstart_server.catalog.reports import Reports

POD = "0" * 36


def request(namespace="a", has_gone=False):
    async def is_disconnected():
        return has_gone

    where = {"path_params": {"namespace": namespace}, "url": SimpleNamespace(path=namespace)}
    return SimpleNamespace(method="GET", is_disconnected=is_disconnected, **where)


def test_a_namespace_that_is_stuck_holds_up_no_other_and_abandoned_work_is_dropped():
    free, done = threading.Event(), []

    async def run():
        stuck = asyncio.gather(*(alone(request(), free.wait) for _ in range(200)))
        abandoned = asyncio.create_task(alone(request(has_gone=True), done.append, "abandoned"))
        await alone(request("b"), done.append, "other")
        free.set()
        await stuck
        with pytest.raises(ClientDisconnect):
            await abandoned

    try:
        asyncio.run(asyncio.wait_for(run(), 30))
    finally:
        free.set()
    assert done == ["other"]


def test_equal_requests_share_a_run_but_never_one_that_began_before_them():
    begun, free, runs = threading.Event(), threading.Event(), iter(range(100))

    def work():
        begun.set()
        free.wait()
        return next(runs)

    async def run():
        first = asyncio.create_task(shared(request(), "key", work))
        await asyncio.to_thread(begun.wait)
        crowd = asyncio.gather(*(shared(request(has_gone=n == 0), "key", work) for n in range(50)))
        await asyncio.sleep(0)
        free.set()
        return await first, set(await crowd)

    assert asyncio.run(run()) == (0, {1})


def test_no_namespace_takes_every_upload():
    uploads = Uploads(10, 8)
    held = [uploads.admit("a", 1) for _ in range(6)]
    for one in held:
        one.__enter__()
    with pytest.raises(CacheError, match="max-uploads"):
        uploads.admit("a", 1).__enter__()
    with uploads.admit("b", 1):
        pass


def test_a_start_counts_once_at_any_replica_within_bounds_and_at_our_time(tmp_path, monkeypatch):
    metrics, year = Mock(), 366 * 86400

    def send(**fields):
        report = Report(Outcome.MISS, "", "", ready_seconds=5, saved_seconds=year, **fields)
        Reports(Folder(tmp_path), metrics).take("a", POD, report)

    for number in range(20):
        send(time=f"9999-12-31T23:59:{number:02}-01:00", phases={"a": year, "b": year})
    ((counted,),) = (call.args for call in metrics.count.call_args_list)
    assert (counted.saved_seconds, sum(counted.phases.values())) == (4 * 3600, 4 * 3600)
    stored = json.loads((tmp_path / "v1/a/reports" / POD).read_text())
    assert datetime.fromisoformat(stored["time"]) <= datetime.now(UTC)

    later = stored["counted_at"] + 60
    monkeypatch.setattr(
        "warmstart_server.catalog.reports.time", SimpleNamespace(time=lambda: later)
    )
    for _ in range(2):  # the pod has restarted, and sends its report twice
        send(time="2027-01-01T00:00:00+00:00")
        later += 60
    assert metrics.count.call_count == 2


def test_a_report_from_the_future_is_read_as_of_now_and_a_deep_one_is_refused():
    sent = {"version": 1, "outcome": "hit", "time": "9999-12-31T23:59:59-01:00"}
    assert datetime.fromisoformat(Report.of(sent).time) <= datetime.now(UTC)
    with pytest.raises(ValueError, match="nested"):
        Report.of(sent | {"inputs": json.loads('{"a":' * 400 + "1" + "}" * 400)})
