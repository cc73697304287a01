"""What a tier needs from the machine. Under CI, conftest.py turns each skip into a failure."""

import shutil
from importlib.util import find_spec

import pytest


def need_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"{', '.join(missing)} not found: hack/setup says how to get them")


def need_vllm():
    if not find_spec("vllm"):
        pytest.skip("vLLM is not installed: run hack/setup")
    need_programs("g++", "openssl")
