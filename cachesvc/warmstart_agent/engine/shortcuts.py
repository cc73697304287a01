"""The work that the hook spares a start. The recovery ladder's second rung takes none of these."""

import os
from enum import StrEnum

SKIPPED_VARIABLE = "WARMSTART_HOOK_SKIP"  # for `hack/bench --parts`


class Shortcut(StrEnum):
    FORK = "fork"
    FROZEN_HEAP = "frozen-heap"
    TRANSFORMERS_INDEX = "transformers-index"
    TRITON_KEY = "triton-key"
    CHORES = "chores"


def wanted() -> list[Shortcut]:
    return [one for one in Shortcut if one not in os.environ.get(SKIPPED_VARIABLE, "").split(",")]
