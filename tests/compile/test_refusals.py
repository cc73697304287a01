"""What must not load, beyond a module that differs from its twin."""

import json
import shutil

import pytest

from support.entries import empty_workspace
from support.models import TRACED
from support.paths import MODELS
from warmstart_agent.transfer.restore import restore
from warmstart_agent.workspace.artifacts import Artifact
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError

PIECES = "pieces_of_equal_shapes"
SOME = ["float_attribute", "string", "bias", "layer_count", PIECES]


@pytest.fixture(scope="module")
def filled(make_blocks):
    blocks = make_blocks(piecewise=True)
    blocks.publish(blocks.start(cases=SOME))
    return blocks


def test_the_graph_signature_is_the_one_under_which_users_graphs_are_stored(filled, tmp_path):
    """Never change this digest. A new form of signature must keep the stored ones beside it."""
    workspace = empty_workspace(tmp_path / "slot")
    (pointer,) = filled.folder.glob("store/v1/default/keys/*")
    restore(filled.store, pointer.name, workspace, 60)
    (artifact,) = Artifact.sealed(workspace.graphs, "backbone_bias_first_*")
    signature = artifact.record()["signature"]
    # These follow the machine or its Python. tests/serving compares them with the first release's.
    for part in ("device", "modules", "vllm_variables", "vllm_config", "inductor_config"):
        assert signature[part]
        signature[part] = None
    signature["program_variables"] = None  # the released forms have it, and today's does not
    assert (
        digest(signature) == "7599239b7b3fdc880130ca8b0b7d738576d24aa8b902bbd61a9beaf95fc7ae49"
    ), signature


def test_an_artifact_of_another_tag_prefix_rank_or_device_is_refused(filled):
    changes = {
        "float_attribute": {"tag": "draft"},
        "string": {"prefix": "elsewhere"},
        "bias": {"rank": 1},
        "layer_count": {"device": {"index": 1}},
    }

    def file_others_under_these_names(workspace):
        for case, change in changes.items():
            (path,) = workspace.graphs.glob(f"backbone_{case}_first_*/graph.json")
            record = json.loads(path.read_text())
            path.write_text(json.dumps(record | {"signature": record["signature"] | change}))

    start = filled.start(cases=SOME, tamper=file_others_under_these_names)
    assert start.wrong == []
    assert {path: why.partition("fit: ")[2] for path, why in start.compiled.items()} == {
        "float_attribute.first": "tag: draft -> backbone",
        "float_attribute.same": "tag: draft -> backbone",  # it shares the first's function
        "string.first": "prefix: elsewhere -> string.first",
        "bias.first": "rank: 1 -> 0",
        "layer_count.first": "device.index: 1 -> null",
    }


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"variables": {"ATEN_CPU_CAPABILITY": "default"}}, "device.model: "),
        ({"launch": {"hardware": {"gpus": ["H100, 9.0, 580"]}}}, "launch.hardware.gpus: "),
        ({"config": {"splitting_ops": ["aten::addmm"]}}, "vllm_config: "),
    ],
    ids=["instruction-set", "gpu-and-driver", "other-pieces"],
)
def test_the_signature_alone_refuses_other_hardware_and_settings(filled, change, said):
    """The launch key would differ too; here it is held equal."""
    start = filled.start(cases=[PIECES], **change)
    assert start.wrong == []
    assert said in start.compiled[f"{PIECES}.first"]


def test_a_models_source_edited_in_place(filled, tmp_path):
    for name in ("blocks.py", "run_blocks.py"):
        shutil.copy(MODELS / name, tmp_path)
    source = (tmp_path / "blocks.py").read_text()
    (tmp_path / "blocks.py").write_text(source.replace("alpha=gain", "beta=gain"))
    start = filled.start(cases=[PIECES], folder=tmp_path)
    assert start.wrong == []
    assert "the source of blocks has changed" in start.compiled[f"{PIECES}.first"]


@pytest.mark.parametrize(
    "variables", [{"VLLM_USE_MEGA_AOT_ARTIFACT": "0"}, TRACED], ids=["loose", "traced"]
)
def test_a_users_cache_dir_and_plugin_list_do_not_go_round_the_hook(
    make_blocks, tmp_path, variables
):
    blocks = make_blocks(piecewise=True, VLLM_PLUGINS="piecewise", **variables)
    start = blocks.start(cases=SOME, config={"cache_dir": str(tmp_path)})
    assert start.wrong == []
    assert start.graphs.keys() == start.right.keys()
    assert list(tmp_path.iterdir()) == []


def test_nothing_is_shared_under_freezing(make_blocks):
    blocks = make_blocks(piecewise=False, TORCHINDUCTOR_FREEZING="1", **TRACED)
    start = blocks.start(cases=["float_attribute"])
    assert start.wrong == []
    with pytest.raises(CacheError, match="freezing folds weights"):
        blocks.publish(start)


def test_an_unknown_type_of_guard_sends_a_graph_the_traced_route(make_blocks, tmp_path, capfd):
    (tmp_path / "run_blocks.py").write_text(
        "import runpy, vllm.compilation.decorators\n"
        "from warmstart_agent.hook.graphs.guards import OBSERVERS\n"
        "del OBSERVERS['CONSTANT_MATCH']\n"
        f"runpy.run_path({str(MODELS / 'run_blocks.py')!r})"
    )
    start = make_blocks(piecewise=False).start(cases=["string"], folder=tmp_path)
    assert start.wrong == []
    assert "unknown type CONSTANT_MATCH" in capfd.readouterr().err
    assert list(start.workspace.graphs.glob("*/function")) == []
