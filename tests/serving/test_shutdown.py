import json
import urllib.request

import pytest

from devkit.local import free_port, running, wait_for
from devkit.models import completion

pytestmark = pytest.mark.full


def test_a_request_under_way_is_answered_whole_after_sigterm(tiny, tmp_path):
    port, report = free_port(), tmp_path / "report.json"
    agent = [
        "warmstart",
        "run",
        "--cache-mode=Disabled",
        "--drain-timeout=50",
        f"--report={report}",
    ]
    serve = ["vllm", "serve", tiny.name, *tiny.arguments, "--enforce-eager", "--host=127.0.0.1"]
    with running([*agent, "--", *serve, f"--port={port}"], tmp_path / "log") as process:
        wait_for("vLLM", report.exists, 600)
        asked = json.dumps(completion([5], 120) | {"stream": True}).encode()
        url, kind = f"http://127.0.0.1:{port}/v1/completions", {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(url, asked, kind)) as answer:
            answer.readline()
            process.terminate()
            assert b'"finish_reason":"length"' in answer.read()
        assert process.wait(60) == 0
    assert "mode=drain" in (tmp_path / "log").read_text()
