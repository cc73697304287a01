import json
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.needs import need_vllm
from warmstart_agent.engine import compilation_config
from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.key.harmless import significant_arguments
from warmstart_core.util.errors import CacheError, CommandError


def parse(text):
    return parse_serve_command(["vllm", "serve", *shlex.split(text)])


def meaning(text):
    command = parse(text)
    return command.model, significant_arguments(command.options)


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "m -tp 2 --dtype half",
            "m --dtype=float16 --tensor_parallel_size 2",
            "--model m/ -tp=2 --dtype half",
        ],
        [
            "m --max-model-len 8K",
            "m --max-model-len 8192",
            "m --max-model-len 1 --max-model-len=8192",
        ],
        ["m -O3", "m -O 3", "m -O=3", "m --optimization-level 3"],
        ["m --gpu-memory-utilization .90", "m --device-memory-utilization 0.9"],
        [
            """m -cc '{"mode": 3, "pass_config": {"enable_sp": true}}'""",
            """m --compilation-config "{'pass_config': {'enable_sp': True}, 'mode': 3}" """,
            "m -cc.mode=vllm_compile -cc.pass_config.enable_sp true",
            "m --compilation_config.pass_config.enable_sp=True -cc 3",
            "m -cc.mode=3 -cc.pass_config.enable_sp true -cc.cache_dir=/mine",
        ],
        ["""m -cc '{"custom_ops": ["a", "b"]}'""", "m -cc.custom_ops+ a -cc.custom_ops+=b"],
        [
            "m",
            "m --port 1 --host :: --served-model-name a b --no-enable-log-requests",
        ],
    ],
)
def test_equal_meanings_are_equal(spellings):
    assert [meaning(text) for text in spellings[1:]] == [meaning(spellings[0])] * len(spellings[1:])


def test_different_meanings_differ():
    texts = [
        "m",
        "n",
        "m --revision v2",
        "m --max-model-len 8k",
        "m --max-model-len 8K",
        "m --max-num-seqs 4",
        "m --seed -1",
        "m --an-unknown-flag",
        "m --no-an-unknown-flag",
        "m -cc.mode=0",
    ]
    assert len({json.dumps(meaning(text)) for text in texts}) == len(texts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_file_means_what_its_flags_would(tmp_path, encoding, newline):
    text = "model: m\nmax_model_len: 64\ndtype: half\nenforce-eager: true\n"
    text += "compilation-config:\n  mode: 3\n"
    (tmp_path / "c.yaml").write_text(text, encoding, newline=newline)
    typed = "m --max-model-len 64 --dtype float32 --enforce-eager -cc.mode=3"
    assert meaning(f"--config {tmp_path}/c.yaml --dtype float32") == meaning(typed)


def test_a_python_dictionary_in_a_config_file(tmp_path):
    (tmp_path / "c.yaml").write_text("compilation-config: {'compile_mm_encoder': True}")
    assert meaning(f"m --config {tmp_path}/c.yaml") == meaning("m -cc.compile_mm_encoder=true")
    (tmp_path / "c.yaml").write_text("""compilation-config: "{'mode': 3}" """)
    with pytest.raises(CommandError, match="remove the quotes"):
        parse(f"m --config {tmp_path}/c.yaml")


def test_vllm_gets_the_command_as_typed_but_for_the_compilation_config():
    assert parse("m --chat-template '$x {y}'").argv[2:] == ["m", "--chat-template", "$x {y}"]
    argv = parse("""m -cc "{'mode': 3}" --port 1""").argv
    assert argv[2:] == ["m", "--port", "1", "--compilation-config", '{"mode": 3}']


def test_the_eager_twin_has_no_compilation_config():
    eager = parse("m -cc.mode=3 --no-enforce-eager --port 1").eager()
    assert eager.options == {"port": "1", "enforce-eager": True, "compilation-config": {}}


@pytest.mark.parametrize("text", ["--port 1 m", "m --headless", "m --help"])
def test_what_cannot_be_read_safely_is_unsupported(text):
    with pytest.raises(CacheError):
        parse(text)


@pytest.fixture
def source():
    need_vllm()
    return Path(find_spec("vllm").origin).parents[1] / compilation_config.SOURCE


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"full_cuda_graph": True}, '"full_cuda_graph" is retired: use "cudagraph_mode": "FULL"'),
        ({"cuda_graph_mode": "FULL"}, 'the nearest valid one is "cudagraph_mode"'),
        ({"pass_config": {"fuse_norm_qant": True}}, 'one is "pass_config.fuse_norm_quant"'),
    ],
)
def test_a_bad_key_names_its_replacement(source, config, said):
    with pytest.raises(CommandError, match=said):
        compilation_config.check_keys(config, source)


def test_valid_keys_pass(source):
    config = {"cudagraph_mode": "FULL", "inductor_compile_config": {"anything": 1}}
    assert compilation_config.check_keys(config, source) is None
