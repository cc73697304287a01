"""Variables that are read where Dynamo sets no guard, and that torch's caches do not know of."""

import pytest

from support.entries import everything_stored
from support.models import TRACED

CASES = {
    "variable_read_by_an_operator": "OPERATOR_GAIN",
    "variable_read_at_import": "IMPORT_GAIN",
}
# In pieces, stock vLLM cannot compile a function that is allowed into the graph untraced.
WHOLE_CASES = {"variable_read_once": "ONCE_GAIN"}
SECRET = {"VLLM_LD_LIBRARY_PATH": "s3cr3t", "VLLM_NCCL_INCLUDE_PATH": "s3cr3t"}


@pytest.mark.parametrize(
    ("piecewise", "variables"),
    [
        pytest.param(False, {}, id="cpu"),
        pytest.param(True, TRACED, id="piecewise-traced"),
        pytest.param(True, {}, id="piecewise", marks=pytest.mark.full),
        pytest.param(False, TRACED, id="cpu-traced", marks=pytest.mark.full),
    ],
)
def test_a_new_value_gets_new_code(make_blocks, piecewise, variables):
    blocks = make_blocks(piecewise, **variables, **SECRET)
    cases = CASES if piecewise else CASES | WHOLE_CASES
    values = dict.fromkeys(cases.values(), "2.25")

    def start(**more):
        return blocks.start(cases=cases, variables=values | more)

    assert blocks.publish(start(HOSTNAME="one")).wrong == []
    assert start(HOSTNAME="other", UNREAD="1").compiled == {}
    for case, name in cases.items():
        changed = start(**{name: "-3"})
        assert changed.wrong == []
        if piecewise or not variables:  # or Inductor's cache decides, and gives no reason
            assert f"{name}: 2.25 -> -3" in changed.compiled[f"{case}.first"]
    assert b"s3cr3t" not in everything_stored(blocks.folder / "store")
