"""The init container's job: `python -m warmstart_agent.install DIR` copies the agent into DIR.

The copy runs under the vLLM image's own Python, as `python3 DIR run ...`.
"""

import shutil
import sys
from pathlib import Path

import warmstart_agent


def install(target: Path) -> None:
    package = Path(warmstart_agent.__file__).parent
    for source in package.rglob("*.py"):
        copy = target / package.name / source.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    shutil.copyfile(package / "__main__.py", target / "__main__.py")


if __name__ == "__main__":
    install(Path(sys.argv[1]))
