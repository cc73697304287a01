import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
STANDIN = ROOT / "tests/cases/standin"  # for vLLM
MODELS = ROOT / "tests/cases/models"
FORMATS = ROOT / "tests/cases/formats"  # what releases have stored
PLUGINS = ROOT / "tests/cases/plugins"  # for real vLLM
PROGRAMS = ROOT / "tests/cases/programs"
# tests/shipping runs the agent's tests again, on other installs.
_TESTED = os.environ.get("TESTED_WARMSTART")
WARMSTART = _TESTED or str(Path(sys.executable).with_name("warmstart"))
STANDIN_PYTHON = Path(_TESTED).with_name("python3") if _TESTED else ROOT / ".venv/bare/bin/python3"
