"""What a tier needs from the machine. Under CI, conftest.py turns each skip into a failure."""

from importlib.util import find_spec

import pytest

from devkit.local import missing_programs


def need_programs(*names):
    if problem := missing_programs(*names):
        pytest.skip(problem)


def need_vllm():
    if not find_spec("vllm"):
        pytest.skip("vLLM is not installed: run hack/setup")
    need_programs("g++", "openssl")
