import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart_agent.supervisor.send_report import pod_phases
from warmstart_core.formats.phases import PHASES, phases, seconds_saved


def span(event, start, end, **more):
    return {"event": event, "at": end, "seconds": end - start, **more}


def test_nested_steps_and_ranks_are_each_counted_once():
    graph = {"source": "compiled", "tracing_seconds": 3}
    events = [
        span("gate", 5, 6),
        span("gate", 11, 11),
        *(span("weights", 12, end) for end in (14, 15)),
        *(span("graph", 16, end, **graph) for end in (29, 30)),
        span("capture", 32, 36),
        span("warmup", 15, 37),
        span("graph", 50, 60, **graph),  # compiled for a request, after the start
    ]
    assert phases(events, began=0, launched=1, total=40) == {
        "imports": 9,
        "restore": 1,
        "weights": 3,
        "tracing": 3,
        "compile": 11,
        "load": 0,
        "warmup": 4,
        "capture": 4,
        "server": 3,
        "other": 2,
    }


MOMENTS = st.floats(-5, 100)


@given(st.lists(st.tuples(st.sampled_from(["gate", "graph", "warmup"]), MOMENTS, MOMENTS)))
def test_the_phases_add_up_to_the_whole_and_none_is_negative(steps):
    events = [span(e, *sorted(ends), source="cache", tracing_seconds=1) for e, *ends in steps]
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
