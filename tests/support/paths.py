import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
# tests/shipping runs the agent's tests again, on other installs.
WARMSTART = os.environ.get("TESTED_WARMSTART") or str(Path(sys.executable).with_name("warmstart"))
