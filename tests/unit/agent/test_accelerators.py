"""AMD's GPUs, from a copy of the files in which the kernel describes them."""

import pytest

from support.entries import refusal_of
from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.key import launch_key
from warmstart_agent.key.accelerators import Amd, Nvidia
from warmstart_agent.key.hardware import cpu, hardware
from warmstart_agent.key.software import Installation

MI300X, MI325X, MI250 = (90402, 29857, 1216), (90402, 29861, 1216), (90010, 29708, 416)
CPU = (0, 0, 0)


@pytest.fixture
def key(tmp_path, tmp_path_factory, monkeypatch):
    (tmp_path / ".info").mkdir()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))

    def compute(*gpus, arguments=(), link=11, rocm="7.0.2", package="vllm-0.35.0+rocm700"):
        root = tmp_path_factory.mktemp("machine")
        for number, (target, device, simds) in enumerate([CPU, *gpus]):
            (links := root / f"nodes/{number}/io_links/0").mkdir(parents=True)
            (links / "properties").write_text(f"type {link}\nnode_from {number}\n")
            (root / f"nodes/{number}/properties").write_text(
                f"simd_count {simds}\ngfx_target_version {target}\ndevice_id {device}\n"
                f"unique_id {id(root)}\nlocation_id {number}\n"
            )
        (root / "nodes/9/properties").mkdir(parents=True)  # another container's, and unreadable
        (tmp_path / ".info/version").write_text(f"{rocm}\n")
        (root / f"{package}.dist-info").mkdir()
        monkeypatch.setenv("PATH", str(root))
        accelerators = [Nvidia(), Amd(root / "nodes")]
        monkeypatch.setitem(hardware.__globals__, "ACCELERATORS", accelerators)
        command = parse_serve_command(["vllm", "serve", "m", *arguments])
        return launch_key(command, Installation("3.12.0", "/venv", [root]))

    return compute


def test_the_model_its_partition_and_rocm_count_and_the_cpu_does_not(key):
    partition = (*MI300X[:2], 152)
    others = [key(MI325X), key(MI250), key(partition), key(MI300X, rocm="7.0.3")]
    assert len({one.digest for one in (key(MI300X), *others)}) == 5
    assert key(MI300X).digest == key(MI300X, MI300X, link=2).digest
    assert "cpu" not in key(MI300X).inputs["hardware"]


def test_links_count_with_several_ranks_and_the_choice_among_mixed_models_always(key, monkeypatch):
    two = [key(MI300X, MI300X, arguments=["-tp=2"], link=link) for link in (11, 2)]
    assert [one.inputs["hardware"]["interconnect"] for one in two] == [["XGMI"], ["PCIe"]]
    before = key(MI300X, MI250).digest
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert key(MI300X, MI250).digest != before


def test_a_build_for_the_cpu_does_not_see_them(key):
    assert key(MI300X, package="vllm-0.35.0+cpu").inputs["hardware"] == {"cpu": cpu()}


@pytest.mark.parametrize(
    "package",
    ["nvidia_cuda_runtime-13.0", "torch-2.9.0+cu130", "vllm-0.35.0+rocm700", "torch_xla-2.9"],
)
def test_a_build_for_an_accelerator_is_never_keyed_by_its_cpu(key, package):
    assert "cannot identify the GPU" in str(refusal_of(lambda: key(package=package)))


def test_an_entry_that_was_keyed_by_the_cpu_is_found_only_by_its_graph_signatures(key):
    found = key(MI300X)
    assert found.digests == [found.digest]
    assert found.formers[-1]["hardware"] == {"cpu": cpu()}
