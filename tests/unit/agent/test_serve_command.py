import json
import shlex
import sys

import pytest

from support.needs import need_vllm
from warmstart_agent.engine import compilation_config
from warmstart_agent.engine.command import parse_serve_command
from warmstart_agent.engine.entry_points import server_head
from warmstart_agent.key.harmless import significant_arguments
from warmstart_agent.key.software import Installation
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
        ["m -tp 4", "m --tensor-parallel 4", "--tensor_par=4 m", "-tp 4 --no-enable-log-req m"],
        [
            "m --enforce-eager",
            "--enforce-eager m",
            "--api-key a b --enforce m",
            "m --enforce-eager --config=c.yaml",
        ],
        ["m --no-enable-prefix-caching", "m --disable-prefix-caching"],
        ["m --enable-lora --lora-modules a=/a", "m --enable-lora --lora-modules a=/a b=/b"],
        ["m --kv-events-config.topic=kv@192.0.2.1", """m --kv-events-config '{"topic": "b"}'"""],
        [
            """m --kv-transfer-config '{"connectors": [{"engine_id": "a", "http_port": 1}]}'""",
            """m --kv-transfer-config '{"connectors": [{"engine_id": "b", "http_port": 2}]}'""",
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
        "m --kv-transfer-config.kv_role=kv_producer",
        "m --kv-transfer-config.kv_role=kv_consumer",
        "m --kv-transfer-config.kv_connector_extra_config.use_layerwise=true",
        "m --enable-lora",
        "m --enable-lora --max-lora-rank 64",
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
    assert parse("--api-key k -cc {} m").argv[2:5] == ["m", "--api-key", "k"]
    assert parse("m -cc 0").argv[2:] == ["m", "-cc", "0"]  # 0.11 would ignore {"mode": 0}


def test_the_eager_twin_has_no_compilation_config():
    eager = parse("m -cc.mode=3 --no-enforce-eager --port 1").eager()
    assert eager.options == {"port": "1", "enforce-eager": True, "compilation-config": {}}


@pytest.mark.parametrize("text", ["--of-a-plugin m", "m --omni", "m --help", "-h"])
def test_what_cannot_be_read_safely_is_unsupported(text):
    with pytest.raises(CacheError):
        parse(text)


@pytest.mark.parametrize(
    "head",
    [
        "/opt/venv/bin/vllm serve",
        "python3 -u -X faulthandler /opt/venv/bin/vllm serve",
        "python3.12 -Werror -um vllm.entrypoints.cli.main serve",
        "python -mvllm.entrypoints.openai.api_server --model",
        "python /src/vllm/entrypoints/openai/api_server.py --model",
    ],
)
def test_every_way_to_start_the_server_is_vllm_serve(head):
    command = parse_serve_command([*head.split(), "m", "-tp", "2"])
    assert (command.model, command.options) == ("m", {"tensor-parallel-size": "2"})


@pytest.mark.parametrize(
    "text",
    ["vllm bench serve", "python", "python -m", "python -c vllm serve", "python x.py vllm serve"],
)
def test_no_other_command_is(text):
    assert server_head(text.split()) is None


@pytest.mark.parametrize(
    ("name", "same"),
    [
        ("seed", "--additional-config.a.b=1 --additional-config.c=2 -tp 2"),
        ("--tensor_parallel", "--additional-config.a.b=1 --additional-config.c=2 --seed 1"),
        ("additional_config.a.b", "--additional-config.c=2 --seed 1 -tp 2"),
        ("--additional-config", "--seed 1 -tp 2"),
    ],
)
def test_ignore_leaves_out_just_what_it_names(name, same):
    options = parse("m --additional-config.a.b=1 --additional-config.c=2 --seed 1 -tp 2").options
    assert significant_arguments(options, [name]) == parse(f"m {same}").options


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("-tp 8 -dp 2 -dpl 2 --nnodes 1", False),
        ("-dp 4 -dpl 2 -dpb ray", False),
        ("--nnodes 2", True),
        ("-dp 4 -dpl 2", True),
        ("-dp 4 --data-parallel-rank 0", True),
        ("--headless", True),
    ],
)
def test_which_commands_are_nodes_of_a_group(text, spans):
    assert parse(f"m {text}").spans_nodes == spans


@pytest.fixture
def source():
    need_vllm()
    return Installation.of(sys.executable).source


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


def test_a_key_that_this_vllm_would_ignore_is_only_named(capsys):
    sources = {"vllm.config.compilation": "class CompilationConfig:\n    level: int"}
    compilation_config.check_keys({"mode": 3}, lambda module: sources.get(module, ""))
    assert 'ignores what it does not know: the compilation config has no key "mode"' in (
        capsys.readouterr().err
    )
