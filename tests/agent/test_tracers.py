"""OpenTelemetry's own wrapper, and its way into Python, which is the same as ours."""

import sys

import pytest

from support.agent import with_startup_code
from support.paths import ROOT

OTEL = ROOT / ".tools/otel"
INJECTED = OTEL / "opentelemetry/instrumentation/auto_instrumentation"
SAYS = "import sys; print('traced:', 'opentelemetry.instrumentation' in sys.modules, flush=True)"


@pytest.fixture
def traced(agent, tmp_path):
    if not OTEL.exists():
        pytest.skip("OpenTelemetry is not installed: run hack/setup")
    site = with_startup_code(agent, tmp_path / "site", SAYS)["PYTHONPATH"]
    agent.variables |= {"PYTHONPATH": f"{site}:{OTEL}", "OTEL_SDK_DISABLED": "true"}
    return agent


def check_hit_and_traced(agent):
    assert agent.fill()["outcome"] == "miss"
    assert agent.serve()["outcome"] == "hit"
    assert ("traced: True" in agent.log, "traced: False" in agent.log) == (True, False)


@pytest.mark.parametrize("is_labelled", [False, True], ids=["run", "labelled"])
def test_under_its_wrapper(traced, is_labelled):
    if is_labelled:
        traced.label()
    wrapper = [sys.executable, str(OTEL / "bin/opentelemetry-instrument")]
    traced.launch = lambda words: ["env", *wrapper, "vllm", "serve", *words]
    check_hit_and_traced(traced)


@pytest.mark.parametrize("is_labelled", [False, True], ids=["run", "labelled"])
def test_under_its_injector(traced, is_labelled):
    traced.variables["PYTHONPATH"] = f"{INJECTED}:{traced.variables['PYTHONPATH']}"
    if is_labelled:
        traced.label()
    check_hit_and_traced(traced)


def test_under_one_that_takes_itself_off_the_path(traced, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/sitecustomize.py").write_text(
        "import os, opentelemetry.instrumentation\n"
        f"os.environ['PYTHONPATH'] = os.environ['PYTHONPATH'].replace('{tmp_path}/old:', '')"
    )
    traced.variables["PYTHONPATH"] = f"{tmp_path}/old:{traced.variables['PYTHONPATH']}"
    check_hit_and_traced(traced)
