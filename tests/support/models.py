import json
import os
import sys

from devkit.local import run
from support.paths import PROGRAMS
from warmstart_agent.workspace import Workspace

TRACED = {"VLLM_USE_AOT_COMPILE": "0"}
# vLLM lists its own variables, these among them, in files beside its artifacts.
SECRETS = {
    name: f"s3cr3t-{name}"
    for name in ("VLLM_API_KEY", "HF_TOKEN", "S3_SECRET_ACCESS_KEY", "S3_ACCESS_KEY_ID")
}


def reference_tokens(*models):
    request = models[0].request
    asked = json.dumps(request["prompt"]), str(request["max_tokens"])
    folders = [model.folder for model in models]
    return json.loads(run(sys.executable, PROGRAMS / "reference_tokens.py", *asked, *folders))


def workspace_of(start):
    return Workspace(next(start.disk.glob(".cache/warmstart/work/*/warmstart-0")))


def python_path(*folders):
    """Ahead of the caller's own, through which hack/test-next-vllm brings another vLLM."""
    listed = [*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(listed)}
