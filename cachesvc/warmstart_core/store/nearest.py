"""Finding the stored entry that is most like a launch, to say why that launch missed."""

import heapq
from collections.abc import Callable
from contextlib import suppress

from warmstart_core.formats import layout
from warmstart_core.formats.key_diff import Inputs, differing_paths, distance_of
from warmstart_core.store.bucket import Bucket, reaching
from warmstart_core.util.deadline import thread_pool
from warmstart_core.util.errors import CacheError, Reason

CANDIDATES = 200
_READERS = 8


def newest_keys(
    bucket: Bucket, namespace: str, inputs_of: Callable[[str, str], Inputs]
) -> dict[str, Inputs]:
    """Those published last, with their inputs. `inputs_of` is also given the key's version."""
    with reaching(bucket):
        listed = bucket.list(layout.pointer(namespace, ""))
        pointers = (one for one in listed if layout.POINTER.fullmatch(one.name))
        newest = heapq.nlargest(CANDIDATES, pointers, key=lambda one: one.modified)
    keys = {one.name.rpartition("/")[2]: one.version for one in newest}

    def read(launch_key: str) -> Inputs | None:
        try:
            return inputs_of(launch_key, keys[launch_key])
        except CacheError as error:
            if error.reason is Reason.CACHE_UNAVAILABLE:
                raise
            return None

    with thread_pool(_READERS) as pool:
        found = zip(keys, pool.map(read, keys), strict=True)
        return {key: inputs for key, inputs in found if inputs is not None}


def nearest_key(namespace: str, inputs: Inputs, candidates: dict[str, Inputs]) -> tuple[str, int]:
    """Of equally near ones, the first. With it, how many differ in just the same places."""
    measured = {}
    for launch_key, other in candidates.items():
        if other.get("holds") == inputs.get("holds"):  # weights explain no launch
            with suppress(RecursionError):
                measured[launch_key] = differing_paths(other, inputs)
    if not measured:
        raise CacheError(Reason.NO_ENTRY, f"the namespace {namespace} has no entries")
    best = min(measured, key=lambda launch_key: distance_of(measured[launch_key]))
    return best, sum(paths == measured[best] for paths in measured.values())
