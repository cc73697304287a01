"""The table of private names, against the real vLLM and torch."""

import os
import sys

from devkit.local import run
from devkit.renamed import NEEDED_FOR_SIGNATURES, with_renamed
from support.entries import empty_workspace
from support.models import python_path
from support.needs import need_vllm
from support.paths import MODELS
from warmstart_agent.workspace.journal import ByContent, FeatureLost, Unsupported


def test_an_optional_name_that_has_moved_is_noticed_on_import(tmp_path):
    need_vllm()
    workspace, name = empty_workspace(tmp_path / "slot"), "allowed_mm_limits"
    site = with_renamed(sys.executable, tmp_path / "site", "multimodal/processing/context.py", name)
    variables = workspace.hooked(os.environ | python_path(site))
    run(sys.executable, "-c", "import vllm.multimodal.processing.context", env=variables)
    (found,) = workspace.journal.events(Unsupported, FeatureLost)
    assert (type(found), name in found.message) == (FeatureLost, True)


def test_a_renamed_private_name_costs_tracing_and_twins_stay_right(make_blocks, tmp_path):
    blocks = make_blocks(piecewise=True)
    blocks.path.append(with_renamed(sys.executable, tmp_path, *NEEDED_FOR_SIGNATURES))
    cold, warm = blocks.publish(blocks.start()), blocks.start()
    assert (cold.wrong, warm.wrong, len(warm.graphs) > 70) == ([], [], True)
    assert (bool(cold.compiled), warm.compiled) == (True, {})
    assert "_try_load_aot_compiled_fn" in warm.workspace.journal.events(ByContent)[0].why


def test_so_does_one_that_only_an_import_shows_to_be_missing(make_blocks, tmp_path):
    (tmp_path / "run_blocks.py").write_text(
        "import runpy, torch._dynamo.guards\n"
        "from warmstart_agent.engine.internals import GRAPH_ATTRIBUTES\n"
        "GRAPH_ATTRIBUTES['torch'] += ' _C._gone'\n"
        f"runpy.run_path({str(MODELS / 'run_blocks.py')!r})"
    )
    blocks, twins = make_blocks(piecewise=True), ["float_attribute", "pieces_of_equal_shapes"]
    cold = blocks.publish(blocks.start(cases=twins, folder=tmp_path))
    warm = blocks.start(cases=twins, folder=tmp_path)
    assert (cold.wrong, warm.wrong, len(warm.graphs), warm.compiled) == ([], [], 6, {})
    assert "_C._gone" in warm.workspace.journal.events(ByContent)[0].why
