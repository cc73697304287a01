import pytest

from devkit.models import tiny_model
from support.needs import need_vllm


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    need_vllm()
    return tiny_model(tmp_path_factory.mktemp("tiny"))
