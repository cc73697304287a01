import json
import re
import time

import pytest

from devkit.local import free_port
from support.agent import impatient_client, with_startup_code


def test_it_proves_the_entry_publishes_it_and_then_finds_it_there(agent):
    assert agent.finish("prewarm").returncode == 0
    assert len(agent.take_starts()) == 2
    assert agent.report["published"]
    assert agent.finish("prewarm").returncode == 0
    assert len(agent.take_starts()) == 1
    assert [manifest["checks"] for manifest in agent.manifests] == [["restored", "served"]]
    assert agent.serve()["outcome"] == "hit"


def test_the_check_is_timed_from_its_own_launch(agent):
    began = time.monotonic()
    done = agent.finish("prewarm", STANDIN_COMPILE="3")
    first, check = map(float, re.findall(r"ready in ([\d.]+) s", done.stderr))
    assert first + check < time.monotonic() - began  # they do not overlap, however slow


def test_it_makes_the_checks_that_a_pods_entry_lacks(agent):
    agent.fill("-cc.mode=3")
    agent.take_starts()
    assert agent.finish("prewarm", "-cc.mode=3").returncode == 0
    assert ["--enforce-eager" in start for start in agent.take_starts()] == [False, True]
    assert agent.manifests[-1]["checks"] == ["eager", "restored", "served"]


def test_an_unreachable_cache_exits_10(agent):
    nowhere = f"http://127.0.0.1:{free_port()}"
    done = agent.finish("prewarm", WARMSTART_CACHE=nowhere, WARMSTART_TRANSFER_TIMEOUT="0.5")
    assert (done.returncode, agent.take_starts()) == (10, [])
    assert "Connection refused" in done.stderr.splitlines()[-1]


def test_an_entry_that_crashes_or_answers_otherwise_exits_11(agent):
    for kernel, said in (("crash", "exited with code 139"), ("garbage", "answers otherwise")):
        done = agent.finish("prewarm", STANDIN_KERNEL=kernel)
        assert done.returncode == 11
        assert said in done.stderr.splitlines()[-1]
    assert agent.manifests == []


def test_an_unsupported_command_exits_12(agent):
    assert agent.finish("prewarm", "--headless").returncode == 12


def test_a_failing_vllm_exits_20(agent):
    done = agent.finish("prewarm", STANDIN_EXIT="1")
    assert done.returncode == 20
    assert "cannot serve this model" in done.stderr


def test_garbage_from_a_compilation_config_exits_21(agent, tmp_path):
    (tmp_path / "own/vllm/config").mkdir(parents=True)  # a vLLM whose config has this key
    (tmp_path / "own/vllm/config/compilation.py").write_text(
        "class CompilationConfig: garbage: bool"
    )
    path = f"{agent.variables['PYTHONPATH']}:{tmp_path / 'own'}"
    done = agent.finish(
        "prewarm", "-cc", "{'garbage': True}", PYTHONPATH=path, STANDIN_KERNEL="crash"
    )
    assert done.returncode == 21
    assert json.loads(agent.take_starts()[0][-1]) == {"garbage": True}
    assert agent.manifests == []


def test_an_entry_that_fails_requests_is_replaced(agent):
    agent.fill(STANDIN_KERNEL="fail-requests")
    assert agent.finish("prewarm").returncode == 0
    assert len(agent.quarantined) == 1
    assert agent.serve()["outcome"] == "hit"


def test_a_server_may_decline_some_requests_but_must_serve_one(agent):
    assert agent.finish("prewarm", STANDIN_DECLINE="model").returncode == 12
    assert agent.manifests == []
    for field in ("prompt_logprobs", "seed"):
        assert agent.finish("prewarm", f"--{field}=1", STANDIN_DECLINE=field).returncode == 0


@pytest.mark.parametrize("field", ["logit_bias", "min_p"])
def test_only_a_prewarm_tries_the_rare_ways_of_sampling(agent, field):
    assert agent.finish("prewarm", STANDIN_DIES_OF=field).returncode == 20
    assert agent.fill(STANDIN_DIES_OF=field)["published"]


def test_kernels_first_built_during_the_check_join_the_entry(agent, tmp_path):
    code = """triton = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
if (triton / "kernel").exists() and not (triton / "more").exists():
    (triton / "more").write_text("x")"""
    variables = with_startup_code(agent, tmp_path / "site", code)
    assert agent.finish("prewarm", **variables).returncode == 0
    report = agent.serve(**variables)
    assert (report["outcome"], report["kinds"]["triton"]) == ("hit", {"restored": 2, "new": 0})


def test_every_start_of_a_prewarm_can_listen_on_the_same_socket(agent, tmp_path):
    done = agent.finish("prewarm", f"--uds={tmp_path}/s", WARMSTART_COMPARE_EAGER="always")
    assert (done.returncode, len(agent.take_starts())) == (0, 3)


def test_an_eager_start_that_cannot_run_is_skipped_aloud(agent):
    done = agent.finish("prewarm", "-cc.mode=3", STANDIN_NO_EAGER="1")
    assert done.returncode == 0
    assert "skipped the comparison with an eager start: eager vLLM exited" in done.stderr
    assert agent.manifests[-1]["checks"] == ["restored", "served"]


def test_dummy_weights_never_count_as_compared(agent):
    assert agent.finish("prewarm", "-cc.mode=3", "--load-format=dummy").returncode == 0
    assert agent.manifests[-1]["checks"] == ["served"]


def test_a_prewarm_may_leave_its_check_to_the_first_pod(agent):
    assert agent.finish("prewarm", WARMSTART_LEAVE_CHECK="true").returncode == 0
    assert (len(agent.take_starts()), agent.manifests[-1]["checks"]) == (1, ["served"])
    report = agent.serve()
    assert (report["outcome"], report["confirms"]) == ("hit", agent.manifests[0]["id"])


def test_whose_users_never_get_the_answers_of_an_entry_that_fails_it(agent):
    agent.variables["STANDIN_UVICORN"] = "0.1"
    done = agent.finish("prewarm", WARMSTART_LEAVE_CHECK="true", STANDIN_KERNEL="garbage")
    with impatient_client(agent.tokens) as answers, agent.serving():
        answers.append(agent.tokens())
    assert (done.returncode, {tuple(one) for one in answers}) == (0, {(7, 7)})
    assert [one for one in agent.manifests if "restored" in one["checks"]] == []
