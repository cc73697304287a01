"""Every case of blocks.py, on each of vLLM's compile paths, against its eager output."""

from types import SimpleNamespace

import pytest

from support.models import TRACED

UNSAVED = {"unsavable.first", "assumed_constant.first"}
PATHS = [
    pytest.param((False, {}), id="cpu"),
    pytest.param((True, {}), id="piecewise"),
    pytest.param((True, TRACED), id="piecewise-traced"),
    pytest.param((False, TRACED), id="cpu-traced", marks=pytest.mark.full),
    pytest.param(
        (False, TRACED | {"VLLM_USE_BYTECODE_HOOK": "0"}),
        id="cpu-traced-without-bytecode-hook",
        marks=pytest.mark.full,
    ),
    pytest.param(
        (True, {"VLLM_USE_MEGA_AOT_ARTIFACT": "0"}), id="piecewise-loose", marks=pytest.mark.full
    ),
]


@pytest.fixture(scope="module", params=PATHS)
def starts(request, make_blocks):
    piecewise, variables = request.param
    blocks = make_blocks(piecewise, **variables)
    return SimpleNamespace(
        piecewise=piecewise,
        traced=TRACED.items() <= variables.items(),
        cold=blocks.publish(blocks.start(0)),
        swapped=blocks.publish(blocks.start(1)),
        warm=blocks.start(0),
    )


def test_twins_in_one_process_are_right(starts):
    assert len(starts.cold.right) > 70
    assert starts.cold.wrong == []


def test_a_module_that_differs_in_the_next_start_is_right(starts):
    assert starts.swapped.wrong == []


def test_each_module_hits_its_own_artifact_although_another_variant_was_published_since(starts):
    assert starts.warm.wrong == []
    assert starts.warm.graphs.keys() == starts.warm.right.keys()
    assert starts.warm.compiled == {}


def test_instances_share_a_function_only_if_all_its_facts_hold(starts):
    for start in (starts.cold, starts.warm):
        artifact = {path: graph.artifact for path, graph in start.graphs.items()}
        for path in (path for path in artifact if path.endswith(".second")):
            assert artifact[path] != artifact[path.replace(".second", ".first")]
        for case in ("float_attribute", "pieces_of_equal_shapes"):
            assert (artifact[f"{case}.same"] == artifact[f"{case}.first"]) != starts.traced


def test_only_what_cannot_be_saved_or_checked_is_traced_again(starts):
    traced = {path for path, graph in starts.warm.graphs.items() if graph.tracing_seconds}
    assert traced == (starts.warm.graphs.keys() if starts.traced else UNSAVED)


def test_a_miss_names_what_differs(starts):
    compiled = starts.swapped.compiled
    if starts.traced:  # the trace is the signature; only pieces have an artifact that can refuse
        assert ("trace: " in compiled.get("float_attribute.first", "")) == starts.piecewise
        return
    assert compiled.keys() >= starts.swapped.right.keys() - UNSAVED
    assert "self.gain: 2.0 -> -3.0" in compiled["float_attribute.first"]
    assert "GLOBAL_GAIN: 2.0 -> -3.0" in compiled["global_constant.first"]
    assert "inputs.other: None -> torch.float32[4, 4]" in compiled["argument_none_or_tensor.first"]
    assert "no graph for head/model_tag.first" in compiled["model_tag.first"]
