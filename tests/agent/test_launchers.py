"""vLLM inside shells, scripts and other programs."""

import shlex
import signal

import pytest

from support.paths import STANDIN

API_SERVER = "vllm.entrypoints.openai.api_server"
SPAWN = "import subprocess, sys; sys.exit(subprocess.call(['vllm', 'serve', *sys.argv[1:]]))"
LAUNCHERS = {
    "sh": lambda words: ["sh", "-c", f"vllm serve {shlex.join(words)}"],
    "eval": lambda words: ["bash", "-c", 'eval "exec vllm serve $*"', "-", *words],
    "pipe": lambda words: ["sh", "-c", 'cd / && vllm serve "$@" 2>&1 | cat', "-", *words],
    "background": lambda words: ["sh", "-c", 'vllm serve "$@" & sleep 600', "-", *words],
    "env": lambda words: ["env", "A=b", "vllm", "serve", *words],
    "module": lambda words: ["python3", "-u", "-m", API_SERVER, "--model", *words],
    "module in sh": lambda words: [
        "sh",
        "-c",
        f'python3 -m {API_SERVER} --model "$@"',
        "-",
        *words,
    ],
    "python": lambda words: ["python3", "-c", SPAWN, *words],
    "model last": lambda words: ["vllm", "serve", *words[1:], words[0]],
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_a_prewarm_and_a_start_share_their_entry_with_a_bare_vllm_serve(agent, name):
    bare, agent.launch = agent.launch, LAUNCHERS[name]
    done = agent.finish("prewarm")
    assert done.returncode == 0, done.stderr
    with agent.serving():
        assert (agent.report["outcome"], agent.tokens()) == ("hit", [7, 7])
    assert agent.report["outcome"] == "hit"  # the launcher's own agent has left it alone
    agent.launch = bare
    assert agent.serve()["outcome"] == "hit"


def test_the_key_has_what_the_script_set_and_options_survive_its_change_of_folder(agent):
    agent.in_shell('cd /; export VLLM_MINE=1; exec vllm serve "$@" --seed $SEED')
    agent.program, agent.wrapper = ["warmstart"], ["env", "-C", agent.folder]
    inputs = agent.fill(SEED="3", WARMSTART_CACHE="relative")["inputs"]
    assert (inputs["arguments"], inputs["variables"]["VLLM_MINE"]) == ({"seed": "3"}, "1")
    assert (agent.folder / "relative/v1").is_dir()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ('exec vllm serve "$@"', 0),
        ('vllm serve "$@"; echo after', 128 + signal.SIGTERM),
        ('vllm serve "$@" & trap "kill $!; wait $!; exit 5" TERM; wait', 5),
    ],
)
def test_sigterm_lets_vllm_drain_and_the_exit_code_is_the_scripts(agent, script, code):
    agent.in_shell(script)
    with agent.serving(STANDIN_DRAIN="4") as process:
        process.terminate()
        assert (process.wait(30), "stand-in: drained" in agent.log) == (code, True)


def test_the_script_sees_vllms_exit_code(agent):
    agent.in_shell('vllm serve "$@"; exit $(($? + 1))')
    assert agent.finish("run", STANDIN_EXIT="6").returncode == 7


@pytest.mark.parametrize("script", ['vllm serve "$@" | cat', 'vllm serve "$@" & sleep 600'])
def test_a_failed_prewarm_ends_with_vllms_cause_whatever_the_script_does(agent, script):
    agent.in_shell(script)
    done = agent.finish("prewarm", STANDIN_RAISE="no room for the KV cache")
    assert done.returncode == 20
    assert "first error was ValueError: no room for the KV cache" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("true", 12),
        ("exit 3", 20),
        ("python3 -m vllm.embedded; sleep 600", 12),
        (f'PYTHONPATH={STANDIN} vllm serve "$@"', 12),
        ('vllm serve "$@" --grpc', 12),
        ('vllm serve "$@" --nnodes 2', 12),
        ('python3 -c "import vllm"; vllm serve "$@"', 0),
    ],
)
def test_a_prewarm_ends_even_if_there_is_nothing_that_it_can_verify(agent, script, code):
    agent.in_shell(script)
    assert agent.finish("prewarm").returncode == code


@pytest.mark.parametrize(
    "launch",
    [
        lambda words: ["vllm", "serve", *words, "--grpc"],
        lambda words: ["python3", "-m", "vllm.embedded", "--model", *words],
        lambda words: ["sh", "-c", 'python3 -m vllm.embedded --model "$@"; :', "-", *words],
    ],
    ids=["grpc", "embedded", "embedded in sh"],
)
def test_a_server_without_vllms_http_publishes_and_its_replica_hits(agent, launch):
    replica = agent.replica("other port")
    agent.launch = replica.launch = launch
    assert agent.fill()["outcome"] == "miss"
    assert replica.serve()["outcome"] == "hit"
    assert replica.serve("--seed=1")["outcome"] == "miss"


def test_a_script_that_hides_vllm_from_the_agent_is_reported(agent):
    agent.in_shell(f'PYTHONPATH={agent.variables["PYTHONPATH"]} vllm serve "$@"')
    with agent.serving():
        assert (agent.report["outcome"], agent.tokens()) == ("bypass", [7, 7])
        assert "drops PYTHONPATH" in agent.report["message"]


def test_other_pythons_of_a_script_are_left_as_they_are(agent):
    code = "import os, sys; print(os.environ.get('TRITON_CACHE_DIR'), sys.stdin.read())"
    done = agent.ask("run", "--", "sh", "-c", f'python3 -c "{code}"', given="text")
    assert (done.stdout, agent.report["reason"]) == ("None text\n", "UnsupportedCommand")


def test_a_config_file_that_vllm_ignores_is_ignored_aloud(agent):
    (agent.folder / "c.yaml").write_text("compilation-config: {garbage: 1}\nseed: 1")
    with agent.serving(f"--config={agent.folder}/c.yaml"):
        assert (agent.report["inputs"]["arguments"], agent.tokens()) == ({}, [7, 7])
    assert "vLLM ignores --config=" in agent.log


def test_replicas_that_keep_missing_are_told_what_to_ignore(agent):
    messages = [agent.fill(VLLM_POD=name)["message"] for name in "abc"]
    assert ["--ignore VLLM_POD" in message for message in messages] == [False, False, True]
    ignoring = {"WARMSTART_IGNORE": "VLLM_POD"}
    agent.fill(VLLM_POD="d", **ignoring)
    assert agent.serve(VLLM_POD="e", **ignoring)["outcome"] == "hit"
    options = ["--ignore", "--seed", "--ignore=VLLM_POD"]
    asked = agent.ask("explain", *options, "--", "vllm", "serve", "m", "--seed=1", VLLM_POD="f")
    assert asked.returncode == 0, asked.stdout + asked.stderr
