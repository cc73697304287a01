"""Counting the entries that none of our keys has signed. After a lost Secret, that is all."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

from warmstart_core.admin.inventory import READERS, Place, take_inventory
from warmstart_core.formats import layout
from warmstart_core.store.bucket import Bucket, read_small
from warmstart_server.security.signing import Keyring, signer_of


class Signers:
    def __init__(self, bucket: Bucket, keyring: Keyring) -> None:
        self._bucket, self._keyring = bucket, keyring
        self._known: dict[Place, bytes] | None = None  # the key's id, for each current entry
        self._counting = threading.Lock()

    def unknown(self) -> float:
        """NaN until the first count. It follows the keys at once, should they be put back."""
        known, ours = self._known, {b"", *self._keyring.ids}  # an agent signs nothing
        return math.nan if known is None else sum(one not in ours for one in known.values())

    def count(self) -> None:
        """It reads only the signatures that are new, or that may have been made again."""

        def signer(place: Place) -> bytes:
            if (known := (self._known or {}).get(place)) == self._keyring.ids[0]:
                return known
            name = layout.in_entry(*place, layout.MANIFEST_SIGNATURE)
            return signer_of(read_small(self._bucket, name) or b"")

        with self._counting, ThreadPoolExecutor(READERS) as pool:
            entries = take_inventory(self._bucket).entries
            current = [place for place in entries if entries[place].launch_key]
            self._known = dict(zip(current, pool.map(signer, current), strict=True))
