from hypothesis import given
from hypothesis import strategies as st

from warmstart_core.util.digests import differences, digest


def test_the_digest_is_the_released_one():
    """Launch keys, graph signatures and the names of Jobs are all made with it."""
    value = {"b": [1, 2.5, None, True], "a": {"é": "x y"}}
    assert digest(value) == "3c388c3edfb7ab973a53a04d7a979040d54290bf3de13ca653b1ea854e4b3aa7"


LEAVES = st.sampled_from([0, 1, True, 1.0, "", "1", [], [None]])
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.dictionaries(st.sampled_from("ab"), inner))


@given(DOCUMENTS | st.none(), DOCUMENTS | st.none())
def test_documents_differ_exactly_when_their_digests_do(old, new):
    assert bool(differences(old, new)) == (digest(old) != digest(new))


def test_a_part_that_is_absent_differs_even_from_one_of_nulls():
    found = differences({"z": 1, "a": None, "b": None}, {"z": 2, "a": {"x": None}, "b": {"y": 3}})
    assert list(map(str, found)) == ["z: 1 -> 2", 'a: null -> {"x": null}', "b.y: null -> 3"]
