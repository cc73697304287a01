import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart_agent.report.sending import pod_phases
from warmstart_agent.report.timing import phases, seconds_saved
from warmstart_agent.workspace.journal import (
    GraphDone,
    GraphsCaptured,
    KernelsAwaited,
    RestoreAwaited,
    WarmedUp,
    WeightsAwaited,
    WeightsLoaded,
)
from warmstart_core.formats.phases import PHASES
from warmstart_core.util.errors import Reason


def span(step, start, end, reason=Reason.RESTORED, tracing_seconds=1):
    details = ("", "", 0, reason, "", "", tracing_seconds) if step is GraphDone else ()
    return step(end - start, *details, at=end)


def test_nested_steps_and_ranks_are_each_counted_once():
    graph = {"reason": Reason.NO_GRAPH, "tracing_seconds": 3}
    events = [
        span(RestoreAwaited, 5, 6),
        span(RestoreAwaited, 11, 11),
        span(WeightsAwaited, 12, 13),
        span(KernelsAwaited, 14.5, 15),
        *(span(WeightsLoaded, 12, end) for end in (14, 15)),
        *(span(GraphDone, 16, end, **graph) for end in (29, 30)),
        span(GraphsCaptured, 32, 36),
        span(WarmedUp, 15, 37),
        span(GraphDone, 50, 60, **graph),  # compiled for a request, after the start
    ]
    assert phases(events, began=0, launched=1, total=40) == {
        "imports": 9,
        "restore": 1.5,
        "download": 1,
        "weights": 1.5,
        "tracing": 3,
        "compile": 11,
        "load": 0,
        "warmup": 4,
        "capture": 4,
        "check": 0,
        "server": 3,
        "other": 2,
    }


MOMENTS = st.floats(-5, 100)


@given(
    st.lists(st.tuples(st.sampled_from([RestoreAwaited, GraphDone, WarmedUp]), MOMENTS, MOMENTS))
)
def test_the_phases_add_up_to_the_whole_and_none_is_negative(steps):
    events = [span(e, *sorted(ends)) for e, *ends in steps]
    found = phases(events, 0, 0.3, 61.37)
    assert (tuple(found), round(sum(found.values()), 6)) == (PHASES, 61.37)
    assert min(found.values()) >= 0


@pytest.mark.parametrize(
    ("cold", "saved"),
    [({"weights": 500, "compile": 60}, 50), ({"compile": 1}, 0), ({}, None), ({"a": "b"}, None)],
)
def test_a_download_of_the_weights_is_no_saving(cold, saved):
    assert seconds_saved(cold, {"weights": 5, "imports": 10}) == saved


def test_a_restarted_container_does_not_take_its_pods_phases(tmp_path):
    file, now = tmp_path / "phases", time.time()
    file.write_text(json.dumps({"started": int(now), "phases": {"pull": 7}}))
    assert (pod_phases(file, now), pod_phases(file, now + 300)) == ({"pull": 7}, {})
