"""Starts that use the entry of another launch key. tests/serving has real engines."""

import json
import os
import subprocess

import pytest

from support import records
from support.agent import with_startup_code
from support.paths import STANDIN, WARMSTART

ENGINE = """
import importlib.util, sys, types
from vllm.v1.worker.gpu_worker import Worker
class Config(types.SimpleNamespace):
    def compute_hash(self): return os.environ.get("SETTINGS")
Worker.vllm_config = Config(model_config=types.SimpleNamespace(model="shop/chat"))
importlib.util.find_spec("fastops")
for name in ("layers", "plain"):
    if importlib.util.find_spec(name): __import__(name)
"""
PROGRAM = """import os
from vllm import server
from vllm.v1.engine.output_processor import OutputProcessor
if "ENABLE" in os.environ:
    import warmstart
    print(warmstart.enable(cache=os.environ["ENABLE"], ignore=["--seed"], quiet_probes=False))
outputs = OutputProcessor()
server.Worker().load_model(0)
server._load_or_compile()
outputs.process_outputs(["token"])
"""


@pytest.fixture
def engine(agent, tmp_path):
    with_torch = f"{STANDIN / 'bin'}:{os.environ['PATH']}"  # which a signature needs
    agent.variables |= with_startup_code(agent, tmp_path / "site", ENGINE) | {"PATH": with_torch}
    agent.variables["PYTHONPATH"] += f":{tmp_path}/packages"
    install(agent, "layers-1", "torch = None")
    install(agent, "plain-1")
    return agent


def install(agent, name, code="", entry_points=""):
    module, root = name.partition("-")[0], agent.folder / "packages"
    about = records.install(root, name, {f"{module}.py": code}, entry_points)
    rows = (about / "RECORD").read_text().splitlines()
    (about / "RECORD").write_text("\n".join(row for row in rows if row.startswith(f"{module}.py")))
    for old in set(root.glob(f"{module}-*")) - {about}:
        old.rename(old.with_suffix(".gone"))


@pytest.mark.parametrize(
    ("package", "compiles", "outcome"),
    [
        (["cowsay-6"], False, "hit"),
        (["plain-2"], False, "hit"),
        (["layers-2", "torch = None"], True, "miss"),
        (["fastops-1"], None, "miss"),
        (["flash_attn-3"], True, "miss"),
        (["mine-1", "", "[vllm.general_plugins]\nmine = mine:register"], True, "miss"),
    ],
    ids=["unused", "without-torch", "with-torch", "looked-for", "of-kernels", "plugin"],
)
def test_only_a_package_that_can_have_shaped_the_code_counts(engine, package, compiles, outcome):
    engine.fill()
    install(engine, *package)
    foreseen = json.loads(engine.ask("explain", "--json", "--", "vllm", "serve", "m").stdout)
    assert (foreseen["outcome"], foreseen["compiles"]) == ("miss", compiles)
    assert engine.fill()["outcome"] == outcome


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--seed=3", "It will not compile"),
        ("--dtype=half", "It will compile: --dtype is compiled in."),
        ("--block-size=32", "Whether it will compile cannot be told"),
    ],
)
def test_explain_says_whether_another_flag_will_compile(engine, flag, said):
    engine.fill("--dtype=float")
    assert said in engine.ask("explain", "--", "vllm", "serve", "m", "--dtype=float", flag).stdout


def test_the_size_of_the_kv_cache_keeps_the_launch_key(agent):
    first = agent.fill("--gpu-memory-utilization=0.9", VLLM_CPU_KVCACHE_SPACE="4")
    assert agent.serve("--gpu-memory-utilization=0.5")["launch_key"] == first["launch_key"]


def test_another_key_starts_its_processes_early_too(engine, tmp_path):
    spawning = {"STANDIN_SPAWN": "{}", "STANDIN_SEEN": str(tmp_path)}
    engine.fill(**spawning)
    assert engine.fill("--seed=3", **spawning)["outcome"] == "hit"
    assert "EarlyProcessUsed" in (engine.workspace.root / "journal.jsonl").read_text()


def program(agent, name, *arguments, under=(WARMSTART, "run", "--"), **variables):
    (agent.folder / name).write_text(f"{PROGRAM}# {name}")
    command = [*under, "python3", agent.folder / name, *arguments]
    done = subprocess.run(command, env=agent.environment(variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return agent.report | {"stdout": done.stdout}


def test_programs_with_the_same_engine_store_it_once_and_are_named_by_their_model(engine):
    runs = [program(engine, "a.py"), program(engine, "a.py", "--day=2"), program(engine, "b.py")]
    assert ([one["outcome"] for one in runs], len(engine.manifests)) == (["miss", "hit", "hit"], 1)
    other = program(engine, "c.py", SETTINGS="other")
    assert (other["outcome"], other["differences"]) == ("miss", ["the script differs"])
    assert "Prewarm with" not in engine.ask("explain").stdout
    listed = json.loads(engine.ask("cache", "ls", "--json").stdout)["entries"]
    assert [one["model"] for one in listed] == ["shop/chat"] * 2


def test_a_server_is_not_stopped_for_a_programs_entry_which_has_no_answers(engine):
    program(engine, "a.py")
    assert engine.fill()["reason"] == "NoEntry"
    assert len(engine.take_starts()) == 1


def test_enable_caches_a_process_that_has_imported_vllm(engine, tmp_path):
    runs = [program(engine, "a.py", under=(), ENABLE=f"{tmp_path}/team") for _ in range(2)]
    assert [(one["stdout"], one["outcome"]) for one in runs] == [
        ("True\n", "miss"),
        ("True\n", "hit"),
    ]
    assert (engine.store.exists(), (tmp_path / "team").exists()) == (False, True)


def test_but_not_one_that_has_imported_a_plugin(engine, tmp_path):
    install(engine, "plain-2", "", "[vllm.general_plugins]\nplain = plain:register")
    report = program(engine, "a.py", under=(), ENABLE=f"{tmp_path}/team")
    assert (report["stdout"], report["outcome"]) == ("False\n", "bypass")


@pytest.mark.parametrize(
    ("options", "error"), [({"cahce": "/x"}, TypeError), ({"preload": "fast"}, ValueError)]
)
def test_enable_refuses_a_mistake(options, error):
    import warmstart

    with pytest.raises(error, match=next(iter(options))):
        warmstart.enable(**options)
