"""Real vLLM's processes, started early."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from devkit.starts import Starter
from support.models import python_path, reference_tokens, workspace_of
from warmstart_agent.workspace.journal import EarlyProcessUsed, Spawned

pytestmark = pytest.mark.full


def test_a_model_that_is_not_compiled_hits_with_its_worker_bound_to_a_core(tiny, tmp_path):
    starter = Starter(tmp_path, tiny, ["--enforce-eager"], {"VLLM_CPU_OMP_THREADS_BIND": "0"})
    starter.run(tmp_path / "cache", publish=True)
    for mode in ("full", "safe"):
        warm = starter.run(tmp_path / "cache", f"--preload={mode}")
        assert ([warm.tokens], warm.report["outcome"]) == (reference_tokens(tiny), "hit")
        journal = workspace_of(warm).journal
        assert len(journal.events(EarlyProcessUsed)) == 2, warm.report["message"]
        assert journal.events(Spawned)[1].variables["OMP_NUM_THREADS"] == "1"


def test_an_installation_without_bytecode_gets_it_from_the_entry(tiny, tmp_path):
    source = Path(find_spec("vllm").origin).parent
    shutil.copytree(source, tmp_path / "site/vllm", ignore=shutil.ignore_patterns("__pycache__"))
    variables = python_path(tmp_path / "site") | {"PYTHONDONTWRITEBYTECODE": "1"}
    starter = Starter(tmp_path, tiny, ["--enforce-eager"], variables)
    cold = starter.run(tmp_path / "cache", publish=True)
    warm = starter.run(tmp_path / "cache")
    print(f"cold {cold.seconds:.1f} s, warm {warm.seconds:.1f} s: {warm.report['message']}")
    assert (warm.tokens, warm.report["outcome"]) == (cold.tokens, "hit")
    assert warm.report["kinds"]["bytecode"]["restored"] > 1000
