from dataclasses import dataclass, field

import pytest

from warmstart_core.util.errors import Reason
from warmstart_core.util.records import from_json


@dataclass
class Part:
    size: int
    reason: Reason = Reason.RESTORED


@dataclass
class Whole:
    parts: list[Part]
    seconds: float | None = None
    named: dict[str, Part] = field(default_factory=dict)


def test_a_later_releases_fields_are_ignored_and_an_earlier_ones_get_defaults():
    document = {"parts": [{"size": 1, "new": 2}], "seconds": 3, "new": 4}
    document["named"] = {"a": {"size": 5, "reason": "NoEntry"}}
    found = from_json(Whole, document)
    assert found == Whole([Part(1)], 3, {"a": Part(5, Reason.NO_ENTRY)})
    assert found.named["a"].reason is Reason.NO_ENTRY


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ([], "it has the wrong type"),
        ({}, "parts is missing"),
        ({"parts": None}, "parts has the wrong type"),
        ({"parts": [{"size": True}]}, "size has the wrong type"),
        ({"parts": [{"size": 1.0}]}, "size has the wrong type"),
        ({"parts": [{"size": 1, "reason": []}]}, "not a valid Reason"),
        ({"parts": [], "named": {"a": 1}}, "named has the wrong type"),
    ],
)
def test_anything_else_is_refused_by_name(document, said):
    with pytest.raises(ValueError, match=said):
        from_json(Whole, document)
