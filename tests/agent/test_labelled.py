"""What a labelled pod's files do to a Python. tests/cluster has the webhook and the mounts."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from devkit.local import run, wait_for
from support.agent import mount_agent
from support.paths import STANDIN
from support.resources import SETTINGS
from warmstart_agent.engine.client import RequestError
from warmstart_agent.engine.processes import descendants
from warmstart_operator.manifests.injection import injection


@pytest.fixture
def pod(agent):
    agent.label()
    return agent


def serves_as_stock(pod, **variables):
    def answer():
        try:
            return pod.tokens()
        except RequestError:
            return None

    with pod.running(**variables) as process:
        assert wait_for("an answer", answer, 30) == [7, 7]
        process.terminate()
        return process.wait(30) == 0


def test_a_prewarm_then_a_hit_with_the_command_untouched(pod):
    assert pod.finish("", WARMSTART_INJECT="prewarm").returncode == 0
    with pod.serving() as process:
        assert (pod.report["outcome"], pod.tokens()) == ("hit", [7, 7])
        process.terminate()
        assert process.wait(30) == 0


def test_a_running_pod_keeps_its_agent_when_the_zip_file_changes(pod):
    pod.fill()
    (pod.mounted / "agent.zip").write_text("another release")
    assert pod.serve()["outcome"] == "hit"


@pytest.mark.parametrize(
    "variables", [{"WARMSTART_PRELOAD": "fast"}, {"WARMSTART_CACHE": "tcp://192.0.2.1:8470"}]
)
def test_options_that_the_agent_refuses_cost_only_the_cache(pod, variables):
    assert serves_as_stock(pod, **variables)
    assert (pod.report["outcome"], pod.report["reason"]) == ("bypass", "AgentFailed")


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("hook/find.py", "1 / 0"),
        ("commands/run.py", "1 / 0"),
        ("engine/child.py", "1 / 0"),
        ("supervisor/attempt.py", "Task = None"),  # once vLLM has been started
    ],
)
def test_so_does_an_agent_that_fails(pod, file, code):
    subprocess.run([sys.executable, "-c", ""], env=pod.environment({}), check=True)
    with (pod.folder / "agent/warmstart_agent" / file).open("a") as source:
        print(code, file=source)
    assert serves_as_stock(pod)
    assert "Error" in pod.log


def test_so_does_a_damaged_zip_file(pod):
    (pod.mounted / "agent.zip").write_text("cut short")
    assert serves_as_stock(pod)
    assert "goes without the cache" in pod.log


def test_the_images_own_sitecustomize_still_runs(pod):
    (pod.folder / "own").mkdir()
    (pod.folder / "own/sitecustomize.py").write_text("print('theirs')")
    variables = pod.environment({"PYTHONPATH": f"{pod.mounted}:{pod.folder}/own"})
    assert subprocess.check_output([sys.executable, "-c", ""], env=variables) == b"theirs\n"


def test_a_short_program_has_published_by_the_time_it_ends(pod):
    code = (
        "from vllm import server; server.load_general_plugins(); outputs = server.OutputProcessor()"
        "; server.Worker().load_model(0); server._load_or_compile(); outputs.process_outputs([1])"
    )
    for outcome in ("miss", "hit"):
        subprocess.run([sys.executable, "-c", code], env=pod.environment({}), check=True)
        assert (pod.report["outcome"], len(pod.manifests)) == (outcome, 1)


def test_asking_vllm_for_help_leaves_the_pods_report_alone(pod):
    before = pod.fill()
    assert (pod.finish("", "--help").returncode, pod.report) == (0, before)


def as_the_webhook_starts_it(pod, script):
    container = {"name": "vllm", "command": ["bash", "-c", script, "-"]}
    given = {"metadata": {"labels": {"warmstart.dev/inject": "prewarm"}}}
    patch = injection(given | {"spec": {"containers": [container]}}, "team", SETTINGS, "agent")
    pod.launch = lambda words: [*patch[-1]["value"], *words]
    return pod


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ('STANDIN_EXIT=1 vllm serve "$@" 2>&1 | cat', 20),
        ('STANDIN_EXIT=1 vllm serve "$@" & wait', 20),
        ('STANDIN_EXIT=1 vllm serve "$@"; vllm serve "$@"', 20),
        ('vllm serve "$@"; STANDIN_EXIT=1 vllm serve "$@"; true', 20),
        ("true", 12),
        ('vllm serve "$@"; exit 3', 0),
        ('vllm serve "$@"; sleep 600', 0),
    ],
)
def test_a_prewarm_job_ends_with_the_prewarms_own_result(pod, script, code):
    done = as_the_webhook_starts_it(pod, script).finish("", WARMSTART_INJECT="prewarm")
    assert done.returncode == code, done.stderr


def test_under_an_images_own_entry_point_a_failed_prewarm_waits_for_the_jobs_probe(pod):
    pod.in_shell('vllm serve "$@" | cat')
    variables = {"WARMSTART_INJECT": "prewarm", "WARMSTART_JOB_IS_PROBED": "true"}
    with pod.running(STANDIN_EXIT="1", **variables) as process:
        wait_for("the note", (pod.folder / "failed").exists, 30)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        for pid in descendants(process.pid, set()):
            with suppress(ProcessLookupError):  # cat ends with the agent
                os.kill(pid, signal.SIGKILL)


def test_mounted_into_a_venv_it_keeps_the_launch_key_and_the_venvs_own_sitecustomize(pod, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    (site,) = venv.glob("lib/*/site-packages")
    (site / "sitecustomize.py").write_text("import os; os.environ['STANDIN_TOKEN'] = '8'")
    pod.variables["PATH"] = f"{venv}/bin:{pod.variables['PATH']}"
    pod.fill()
    mount_agent(site / "sitecustomize")
    with pod.serving(PYTHONPATH=str(STANDIN)):
        assert (pod.report["outcome"], pod.tokens()) == ("hit", [8, 8])


def test_outside_a_venv_it_enters_behind_another_sitecustomize(pod, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "bin/sitecustomize.py").write_text("import os; os.environ['STANDIN_TOKEN'] = '8'")
    for name in ("PATH", "PYTHONPATH"):
        pod.variables[name] = f"{tmp_path}/bin:{pod.variables[name]}"
    pod.fill()
    with pod.serving():
        assert (pod.report["outcome"], pod.tokens()) == ("hit", [8, 8])
