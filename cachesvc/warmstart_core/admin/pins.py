"""Pins: for each operator, the holders whose entries retention must keep."""

import json

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import NAMESPACE
from warmstart_core.legacy import pins_name
from warmstart_core.store.bucket import Bucket, reaching, read_small, write_small
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError, Reason

Pin = tuple[str, str]  # a namespace and a holder


def decode_pins(data: bytes) -> set[Pin]:
    try:
        pins = {(name, holder) for name, holders in json.loads(data).items() for holder in holders}
        if all(NAMESPACE.fullmatch(name) and layout.HOLDER.fullmatch(one) for name, one in pins):
            return pins
    except (ValueError, TypeError, AttributeError, RecursionError):
        pass
    raise CacheError(Reason.CORRUPT_ENTRY, "the pins are not lists of holders by namespace")


def read_pins(bucket: Bucket) -> set[Pin]:
    """Unreadable pins raise, so that nothing is removed for want of them."""
    with reaching(bucket):
        names = [found.name for found in bucket.list(layout.PINS) if "/." not in found.name]
    return {pin for name in names for pin in decode_pins(read_small(bucket, name) or b"{}")}


def write_pins(bucket: Bucket, cluster: str, operator: str, data: bytes) -> None:
    """Each operator of each cluster has a file of its own."""
    pins, name = decode_pins(data), layout.PINS + digest([cluster, operator])[:32]
    if read_small(bucket, name) != data:
        write_small(bucket, name, data)
        earlier = layout.PINS + pins_name(operator)  # only a holder shows that it is this cluster's
        if pins & decode_pins(read_small(bucket, earlier) or b"{}"):
            with reaching(bucket):
                bucket.delete(earlier)
