import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import records
from support.entries import refusal_of
from warmstart_agent.engine.command import parse_serve_command, program_command
from warmstart_agent.key import launch_key
from warmstart_agent.key.hardware import cpu, hardware
from warmstart_agent.key.harmless import significant_variables
from warmstart_agent.key.software import Installation
from warmstart_core.formats.key_diff import changes


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return tmp_path / "site"


@pytest.fixture
def key(site):
    def compute(*arguments, model="m"):
        command = parse_serve_command(["vllm", "serve", model, *arguments])
        return launch_key(command, Installation("3.12.0", "/venv", [site]))

    return compute


def install(site, *rows, name="kernels-1.0"):
    (site / f"{name}.dist-info").mkdir(exist_ok=True)
    (site / f"{name}.dist-info/RECORD").write_text("\n".join(rows))
    return site / f"{name}.dist-info"


def test_a_package_rebuilt_under_the_same_version_differs(site, key):
    install(site, "kernels.so,sha256=one,1")
    before = key().digest
    install(site, "kernels.so,sha256=two,1")
    assert key().digest != before


def test_another_install_of_the_same_wheel_does_not(site, key):
    install(site, "a.py,sha256=a,1", "b.py,sha256=b,1", "../../bin/tool,sha256=here,1")
    before = key().digest
    rows = ["b.py,sha256=b,1", "__pycache__/a.pyc,,", "kernels-1.0.dist-info/INSTALLER,sha256=uv,2"]
    install(site, *rows, "a.py,sha256=a,1", "../../bin/tool,sha256=there,1")
    install(site, "x.py,sha256=x,1", name="vllm_warmstart-9")
    assert key().digest == before


def test_an_editable_install_counts_by_its_contents(site, key, tmp_path):
    (tmp_path / "my src").mkdir()
    origin = {"url": (tmp_path / "my src").as_uri(), "dir_info": {"editable": True}}
    (install(site) / "direct_url.json").write_text(json.dumps(origin))
    (tmp_path / "my src/model.py").write_text("gain = 1")
    before = key().digest
    (tmp_path / "my src/model.py").write_text("gain = 2")
    assert key().digest != before


PLUGIN = "[vllm.general_plugins]\nmine = mine:register\n"
PACKAGES = {
    "vllm": ({"vllm/__init__.py": "", "vllm/compilation/fusion.py": "gain = 1"}, ""),
    "torch": ({"torch/__init__.py": "", "torch/_inductor/mm.py.jinja": "gain = 1"}, ""),
    "mine": ({"mine.py": "", "my_ops/__init__.py": "gain = 1"}, PLUGIN),
    "other": ({"other.py": "gain = 1"}, ""),
}


@pytest.fixture
def installed(site):
    for name, (files, entry_points) in PACKAGES.items():
        records.install(site, f"{name}-1", files, entry_points)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    "file",
    [
        "vllm/compilation/fusion.py",
        "vllm/compilation/added.py",
        "torch/_inductor/mm.py.jinja",
        "my_ops/__init__.py",
        "sitecustomize.py",
    ],
)
def test_code_that_is_not_as_its_record_says_counts(site, key, file):
    before = key()
    assert "edited" not in str(before.inputs)
    digests = set(before.digests)
    for text in ("gain = 2", "gain = 3"):
        (site / file).write_text(text)
        assert digests.isdisjoint(key().digests)
        digests.update(key().digests)
    assert "are not those of an installed package" in changes(before.inputs, key().inputs)[0]


@pytest.mark.usefixtures("installed")
def test_code_that_does_not_compile_anything_is_not_read(site, key):
    before = key().digest
    (site / "other.py").write_text("gain = 2")
    assert key().digest == before


@pytest.mark.usefixtures("installed")
def test_a_copy_of_vllm_or_a_plugin_on_the_path_counts_by_its_contents(site, tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "loose-0.dist-info").mkdir()
    (tmp_path / "loose-0.dist-info/entry_points.txt").write_text(PLUGIN)
    found = []
    for file in ("vllm/__init__.py", "helper.py") * 2:
        (tmp_path / file).write_text(f"gain = {len(found)}")
        found.append(str(Installation("3.12.0", "/venv", [tmp_path, site]).software()))
    assert len(set(found)) == 4


@pytest.mark.parametrize("about", records.KEPT, ids=lambda about: about.name)
def test_what_other_releases_run_in_our_tests_counts_as_installed(about):
    written = (about / "RECORD").read_text()
    assert written == records.record_of(about.parent), "in tests, run: python -m support.records"


def test_the_software_is_that_of_vllms_own_interpreter(tmp_path):
    (tmp_path / "python3").write_text("""#!/bin/sh\necho '["3.14.0", "/other", [], "/h", []]'""")
    (tmp_path / "python3").chmod(0o755)
    (tmp_path / "vllm").write_text(f"#!{tmp_path}/python3\n")
    assert Installation.of(str(tmp_path / "vllm")).prefix == "/other"
    (tmp_path / "vllm").write_text(f"#!{sys.executable}\n")
    assert Installation.of(str(tmp_path / "vllm")).prefix == sys.prefix


def test_a_config_edited_in_place_differs(key, tmp_path):
    (tmp_path / "config.json").write_text('{"eps": 1}')
    before = key(model=str(tmp_path)).digest
    (tmp_path / "config.json").write_text('{"eps": 2}')
    assert key(model=str(tmp_path)).digest != before


@pytest.mark.parametrize(
    "name", ["VLLM_UNHEARD_OF", "TORCHINDUCTOR_FREEZING", "ATEN_CPU_CAPABILITY", "TRITON_X", "CXX"]
)
def test_variables_that_compilers_read_count(key, monkeypatch, name):
    before = key().digest
    monkeypatch.setenv(name, "1")
    assert key().digest != before


def test_a_pods_own_variables_do_not(key, monkeypatch):
    before = key().digest
    for (
        name
    ) in """HOSTNAME HOME PYTHONHASHSEED VLLM_HOST_IP VLLM_NIXL_SIDE_CHANNEL_PORT VLLM_API_KEY
            VLLM_LOGGING_LEVEL VLLM_ENGINE_READY_TIMEOUT_S VLLM_BUILD_COMMIT VLLM_MAX_N_SEQUENCES
            CUDA_VISIBLE_DEVICES TRITON_CACHE_DIR VLLM_SERVICE_HOST VLLM_PORT_8000_TCP_ADDR
            """.split():  # noqa: SIM905
        monkeypatch.setenv(name, "other")
    assert key().digest == before


def test_secrets_count_but_are_not_recorded(key, monkeypatch):
    def with_secret(secret):
        monkeypatch.setenv("VLLM_PLUGIN_PASSWORD", secret)
        monkeypatch.setenv("VLLM_PLUGIN_URL", f"https://me:{secret}@host/x?signature={secret}")
        return key("--hf-token", secret, "--additional-config", json.dumps({"access_key": secret}))

    assert "s3cr3t" not in json.dumps(with_secret("s3cr3t").shown)
    assert with_secret("one").digest != with_secret("two").digest


def test_the_instruction_set_counts_exactly_and_mitigations_do_not(tmp_path):
    def with_flags(flags):
        (tmp_path / "cpuinfo").write_text(f"model\t: 1\nflags\t: {flags}\n\nmodel\t: 1\n")
        return cpu(tmp_path / "cpuinfo")

    assert with_flags("avx2") != with_flags("avx2 avx512f")
    assert with_flags("sse avx2") == with_flags("avx2 md_clear hypervisor sse")


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """The hardware, as read from an nvidia-smi that prints the given lines."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def read(*lines, link="NV18", vllm="0.35.0", several_ranks=False):
        matrix = f"\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \t{link}\t0-7\nGPU1\t{link}\t X \t8-15"
        listing = "\n".join(lines)
        (tmp_path / "nvidia-smi").write_text(
            f'#!/bin/sh\nif [ "$1" = topo ]; then echo "{matrix}"; else echo "{listing}"; fi'
        )
        (tmp_path / "nvidia-smi").chmod(0o755)
        return hardware({"vllm": vllm}, several_ranks=several_ranks)

    return read


def test_the_gpus_model_driver_and_links_count(gpus):
    h100 = "NVIDIA H100 80GB HBM3, 9.0, 580.65"
    assert gpus(h100) == gpus(h100, h100, link="PHB")
    assert gpus(h100) != gpus("NVIDIA H200, 9.0, 580.65")
    assert gpus(h100) != gpus("NVIDIA H100 80GB HBM3, 9.0, 575.57")
    assert gpus(h100, several_ranks=True)["interconnect"] == ["NV18"]
    assert gpus(h100, link="SYS", several_ranks=True)["interconnect"] == ["PCIe"]
    assert gpus(h100, vllm="0.32.0+cpu") == {"cpu": cpu()}


def test_a_slice_of_a_gpu_counts(gpus):
    h100, part = "NVIDIA H100 80GB HBM3, 9.0, 580.65", "  MIG {}     Device  0: (UUID: MIG-1)"
    found = [gpus(h100), gpus(h100, part.format("3g.40gb")), gpus(h100, part.format("1g.10gb"))]
    assert [one.get("slices") for one in found] == [None, ["3g.40gb"], ["1g.10gb"]]


def test_a_gpu_that_does_not_say_what_it_is_is_not_keyed(gpus):
    assert refusal_of(lambda: gpus("[N/A], [N/A], 580.65", vllm="0.35.0+cu130"))


def test_nvidia_smi_is_found_beside_the_drivers_libraries(gpus, tmp_path, monkeypatch):
    found = gpus("NVIDIA L4, 8.9, 580.65")
    for folder in ("bin", "lib64"):
        (tmp_path / folder).mkdir()
    (tmp_path / "nvidia-smi").rename(tmp_path / "bin/nvidia-smi")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere:{tmp_path}/lib64")
    monkeypatch.setenv("PATH", "/nowhere")
    assert hardware({"vllm": "0.35.0"}, several_ranks=False) == found


def test_a_patch_of_the_driver_keeps_the_key_and_the_first_releases_key_is_known(gpus, key):
    def with_driver(version):
        gpus(f"NVIDIA H200, 9.0, {version}")
        return key()

    old, patched = with_driver("580.65.06"), with_driver("580.82.07")
    assert old.digest == patched.digest != with_driver("590.44.01").digest
    assert (old.driver, patched.driver) == ("580.65.06", "580.82.07")
    assert old.formers[-1]["hardware"]["gpus"] == ["NVIDIA H200, 9.0, 580.65.06"]


def test_the_launch_key_is_the_one_under_which_users_entries_are_stored(
    gpus, key, site, monkeypatch
):
    """Never change these digests. A new form of key must keep looking up the released ones."""
    for name in significant_variables(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "0")
    monkeypatch.setenv("VLLM_PLUGIN_TOKEN", "s3cr3t")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    install(site, "vllm/envs.py,sha256=one,1", name="vllm-0.35.0")
    gpus("NVIDIA H200, 9.0, 580.65.06")
    found = key("-tp", "2", "--max-model-len=8k", "--port=1", "-cc.mode=3", model="Qwen/Qwen3-8B")
    assert found.digests == [
        "c0b725f2648f93e4f51dc657df7eeba59b9fbeac0b3a1e457a8617ac8e643638",
        "779b23d715cdcfb0fa9bcb3aaa85da1eeb87c3b4d3b9db34a2c595df0da275a8",
    ]


@pytest.mark.parametrize(
    "name",
    ["CUDA_DEVICE_MEMORY_SHARED_CACHE", "CUDA_MPS_PIPE_DIRECTORY", "VLLM_POD_IP", "TRITON_PORT"],
)
def test_a_value_that_each_replica_has_its_own_of_does_not_count(key, monkeypatch, name):
    before = key()
    monkeypatch.setenv(name, "tcp://192.0.2.1:80" if name.endswith("PORT") else "mine")
    assert key().digest == before.digest
    assert name in key().formers[-1]["variables"]


WORDS = st.text("abc012._/ é", min_size=1, max_size=6).map("v".__add__)
OPTIONS = st.dictionaries(st.sampled_from(["seed-a", "block-b", "some-mode", "x"]), WORDS)


def digest_of(*words):
    command = parse_serve_command(["vllm", "serve", "m", *words])
    return launch_key(command, Installation("3.12.0", "/venv", [])).digest


def typed(options):
    return [f"--{name}={value}" for name, value in options.items()]


@given(OPTIONS, st.randoms(use_true_random=False), WORDS)
def test_order_spelling_and_harmless_arguments_never_change_the_key(options, chance, harmless):
    pairs = [(f"--{name.replace('-', '_')}", value) for name, value in options.items()]
    pairs += [("--served-model-name", harmless), ("--api-key", harmless)]
    chance.shuffle(pairs)
    assert digest_of(*(word for pair in pairs for word in pair)) == digest_of(*typed(options))


@given(OPTIONS, OPTIONS)
def test_any_other_difference_does(one, other):
    assert (digest_of(*typed(one)) == digest_of(*typed(other))) == (one == other)


def test_a_programs_code_and_words_count(site, tmp_path):
    def key_of(code, *words):
        (tmp_path / "job.py").write_text(code)
        command = program_command(["python", str(tmp_path / "job.py"), *words])
        return launch_key(command, Installation("3.12.0", "/venv", [site])).digest

    assert key_of("a") == key_of("a", "--port=1")
    assert len({key_of("a"), key_of("b"), key_of("a", "x"), key_of("a", "--seed=1")}) == 4


@pytest.mark.parametrize(
    ("flag", "part", "ignored", "counts"),
    [
        ("kv-transfer-config", "engine_id", [], False),
        ("kv-transfer-config", "kv_role", [], True),
        ("additional-config", "engine_id", [], True),
        ("additional-config", "pod", ["additional-config.inner.pod"], False),
        ("additional-config", "pod", ["--additional_config"], False),
        ("additional-config", "gain", ["additional-config.inner.pod"], True),
    ],
)
def test_only_a_connectors_places_and_what_is_ignored_are_left_out(
    site, flag, part, ignored, counts
):
    def key_of(value):
        command = parse_serve_command(["vllm", "serve", "m", f"--{flag}.inner.{part}={value}"])
        return launch_key(command, Installation("3.12.0", "/venv", [site]), (), ignored).digest

    assert (key_of("a") != key_of("b")) == counts


@pytest.mark.parametrize(("second", "counts"), [("H200", True), ("H100", False)])
def test_the_choice_of_a_device_counts_only_among_unlike_ones(gpus, key, second, counts):
    gpus("H100, 9.0, 580.65", f"{second}, 9.0, 580.65")
    assert (key("--device-ids=0").digest != key("--device-ids=1").digest) == counts


@pytest.mark.usefixtures("installed")
def test_code_counts_in_a_linked_folder_and_where_only_an_entry_point_names_it(site, key, tmp_path):
    (tmp_path / "mounted").mkdir()
    (site / "vllm/passes").symlink_to(tmp_path / "mounted")
    (site / "other-1.dist-info/entry_points.txt").write_text("[vllm.general_plugins]\na = loose:b")
    digests = {key().digest}
    for file in (tmp_path / "mounted/fusion.py", site / "loose.py"):
        file.write_text("gain = 2")
        digests.add(key().digest)
    assert len(digests) == 3
