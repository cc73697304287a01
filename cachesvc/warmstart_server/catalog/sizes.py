"""How much a namespace stores in one budget, without listing the other budget or old entries."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import ENTRY_ID, holds_weights
from warmstart_core.store.bucket import Bucket, reaching
from warmstart_core.util.files import PARTIAL_SUFFIX

_TRUST_SECONDS = 3600


class Sizes:
    """Count a namespace on one thread at a time."""

    def __init__(self, bucket: Bucket, of_weights: bool) -> None:
        self._bucket, self._of_weights = bucket, of_weights
        self._published: dict[str, tuple[dict[str, int], float]] = {}  # which do not grow

    def count(self, namespace: str, afresh: bool) -> int:
        """Of its whole objects. Unless `afresh`, it may count what retention has just freed."""
        folder, now = layout.entries(namespace), time.monotonic()
        with reaching(self._bucket):
            ids = set(filter(ENTRY_ID.fullmatch, self._bucket.folders(folder)))
            known, since = self._published.get(namespace, ({}, now))
            # Once an entry has gone, what it shared counts for others.
            if afresh or now - since > _TRUST_SECONDS or not known.keys() <= ids:
                known, since = {}, now
            wanted = {one for one in ids if holds_weights(one) == self._of_weights} - known.keys()
            sizes, published = Counter[str](), set()
            for prefix in _covering(sorted(ids), wanted):
                for listed in self._bucket.list(folder + prefix):
                    entry_id, _, part = listed.name.removeprefix(folder).partition("/")
                    if entry_id in wanted and not part.endswith(PARTIAL_SUFFIX):
                        sizes[entry_id] += listed.size
                        published |= {entry_id} if part == layout.MANIFEST else set()
        self._published[namespace] = known | {one: sizes[one] for one in published}, since
        return sum(known.values()) + sizes.total()


def _covering(ids: list[str], wanted: set[str], length: int = 0) -> Iterator[str]:
    """Prefixes of those sorted ids that cover the wanted ones, and no unwanted entry of weights."""
    others = [one for one in ids if one not in wanted]
    if len(others) == len(ids):
        return
    if len(ids) == 1:
        yield f"{ids[0]}/"
    elif len(others) <= len(ids) // 2 and not any(map(holds_weights, others)):
        yield ids[0][:length]
    else:
        for _, alike in groupby(ids, lambda one: one[length]):
            yield from _covering(list(alike), wanted, length + 1)
