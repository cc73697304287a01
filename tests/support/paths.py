import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
WARMSTART = str(Path(sys.executable).with_name("warmstart"))
