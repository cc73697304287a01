"""Nothing that may be a secret leaves the pod, and what an earlier release let out can be found."""

import json
import sys

import pytest

from support import records
from support.agent import with_startup_code
from support.entries import everything_stored
from support.release import LATEST_RELEASE, released_agent

FLAG = '--model-loader-extra-config={"accessKey": "s3cr3t"}'


@pytest.fixture
def leaky(agent, tmp_path):
    """An image without bytecode, with a module that is mounted from a Secret."""
    site, mounted = tmp_path / "site", tmp_path / "mounted"
    variables = with_startup_code(agent, site, "import public, replaced, my_auth")
    files = {"vllm/envs.py": "", "public.py": "TEXT = 'for all'", "replaced.py": ""}
    records.install(site, "image-1", files)
    mounted.mkdir()
    for file in (mounted / "my_auth.py", site / "replaced.py"):
        file.write_text("KEY = 's3cr3t'")
    agent.variables |= {
        "PYTHONPATH": f"{variables['PYTHONPATH']}:{mounted}",
        "VLLM_ADDITIONAL_ARGS": "--api-key s3cr3t",
        "STANDIN_SPAWN": json.dumps({"GITHUB_PAT": "s3cr3t"}),  # as load_dotenv() would set it
        "STANDIN_SEEN": str(tmp_path),
    }
    return agent


def test_no_flag_variable_or_module_reaches_the_store_the_log_or_the_report(leaky):
    leaky.fill(FLAG)
    stored = everything_stored(leaky.store)
    assert (b"for all" in stored, b"s3cr3t" in stored) == (True, False)
    assert "VLLM_ADDITIONAL_ARGS hidden" in leaky.serve(FLAG, VLLM_ADDITIONAL_ARGS="")["message"]
    assert "s3cr3t" not in leaky.log + json.dumps(leaky.report)
    assert leaky.ask("cache", "audit").returncode == 0


def test_an_earlier_releases_entry_is_a_hit_is_not_quoted_and_is_found_by_an_audit(leaky, tmp_path):
    current = leaky.program
    leaky.program = [sys.executable, released_agent(tmp_path / "old", LATEST_RELEASE)]
    leaky.fill(FLAG)
    (entry,), leaky.program = leaky.manifests, current
    asked = [
        leaky.ask("cache", *words).stdout for words in (["ls", "--json"], ["show", entry["id"]])
    ]
    assert leaky.serve(FLAG)["outcome"] == "hit"
    assert "s3cr3t" not in str([asked, leaky.serve(VLLM_ADDITIONAL_ARGS="")])
    done = leaky.ask("cache", "audit", entry["id"], "--json")
    (found,) = json.loads(done.stdout)["exposed"]
    names = {name.rpartition("/")[2].partition(".")[0] for name in found["in_clear"]}
    assert {"--model-loader-extra-config", "VLLM_ADDITIONAL_ARGS", "GITHUB_PAT", "my_auth"} <= names
    assert (done.returncode, "s3cr3t" in done.stdout) == (1, False)
