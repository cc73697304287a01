import pytest

from support.blocks import Blocks
from support.needs import need_vllm


@pytest.fixture(scope="module")
def make_blocks(tmp_path_factory):
    need_vllm()
    return lambda piecewise, **variables: Blocks(
        tmp_path_factory.mktemp("blocks"), piecewise, variables
    )
