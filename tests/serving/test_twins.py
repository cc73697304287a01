"""The models of tests/cases/models/twins, for which stock vLLM answers 468, 470, 131."""

import pytest

from devkit.models import twin_of
from devkit.starts import Starter
from support.models import TRACED, python_path
from support.paths import MODELS, PLUGINS

# What --enforce-eager answers.
RIGHT = {
    "bias": [260, 152, 283],
    "scale": [158, 432, 496],
    "tag": [158, 432, 496],
    "env": [77, 472, 325],
}
PATHS = {
    "cpu": python_path(MODELS / "twins"),
    "piecewise": python_path(MODELS / "twins", PLUGINS / "piecewise"),
}
PATHS |= {f"{name}-traced": variables | TRACED for name, variables in PATHS.items()}


def in_full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


# tests/compile has every kind of difference on every path; here each twin and path has a turn.
@pytest.mark.parametrize(
    ("twin", "path"),
    [
        ("tag", "piecewise"),
        in_full("bias", "piecewise"),
        in_full("bias", "cpu"),
        in_full("tag", "cpu"),
        in_full("bias", "cpu-traced"),
        in_full("scale", "piecewise-traced"),
    ],
)
def test_each_module_hits_its_own_artifact(tiny, tmp_path, twin, path):
    starter = Starter(tmp_path, twin_of(tiny, tmp_path / "model", twin), variables=PATHS[path])
    cold = starter.run(tmp_path / "cache", publish=True)
    assert (cold.tokens[:3], cold.report["published"]) == (RIGHT[twin], True), cold.report
    warm = starter.run(tmp_path / "cache")
    assert (warm.tokens, warm.report["outcome"]) == (cold.tokens, "hit"), warm.report
    assert [(graph["tag"], graph["prefix"]) for graph in warm.report["graphs"]] == [
        ("backbone", "model"),
        ("backbone", "first"),
        ("second" if twin == "tag" else "backbone", "second"),
    ]


@pytest.mark.full
def test_a_prewarms_check_builds_no_kernel_again_when_pieces_load_side_by_side(tiny, tmp_path):
    model = twin_of(tiny, tmp_path / "model", "scale")
    done = Starter(tmp_path, model, variables=PATHS["piecewise"]).prewarm(tmp_path / "cache")
    assert done.exit_code == 0, done.log[-6000:]
    assert "warmstart: the check: hit" in done.log


@pytest.mark.full
@pytest.mark.parametrize("path", ["cpu", "piecewise"])
def test_a_variable_that_vllm_does_not_know_is_a_changed_fact(tiny, tmp_path, path):
    model = twin_of(tiny, tmp_path / "model", "env")
    Starter(tmp_path, model, variables=PATHS[path]).run(tmp_path / "cache", publish=True)
    changed = PATHS[path] | {"TWIN_GAIN": "-2"}
    start = Starter(tmp_path, model, variables=changed).run(tmp_path / "cache")
    assert start.tokens[:3] == RIGHT["env"]
    assert (start.report["outcome"], start.report["reason"]) == ("miss", "FactChanged")
    assert "a plugin reads the variable TWIN_GAIN: null -> -2" in start.report["message"]


@pytest.mark.full
def test_a_plugins_other_setting_is_compiled_once_and_stops_no_server(tiny, tmp_path):
    def start(gain):
        variables = python_path(PLUGINS / "gain") | {"MODEL_GAIN": gain}
        return Starter(tmp_path, tiny, variables=variables).run(tmp_path / "cache", publish=True)

    starts = [start(gain) for gain in ("0", "3", "0", "3")]
    assert [one.report["reason"] for one in starts] == ["NoEntry", "FactChanged", *["Restored"] * 2]
    assert [one for one in starts if "starting again" in one.log] == []
    assert starts[0].tokens == starts[2].tokens != starts[1].tokens == starts[3].tokens
