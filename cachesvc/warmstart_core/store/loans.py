"""Blobs that one entry uses where another has them. docs/reference/format.md has the rules.

The borrower says where each is, and leaves a note with each lender. Whoever removes a lender lists
it first, and so sees those notes, with no lock and no listing of anything else.
"""

import json
from collections.abc import Iterable
from contextlib import suppress

from warmstart_core.formats import layout
from warmstart_core.formats.manifest import ENTRY_ID
from warmstart_core.store.bucket import Bucket, read_small, write_small

Homes = dict[str, str]  # for the digest of each borrowed blob, the entry that has it


class Loans:
    def __init__(self, bucket: Bucket, namespace: str) -> None:
        self._bucket, self._namespace = bucket, namespace

    def homes(self, entry_id: str) -> Homes:
        """They are not signed, since a reader checks each blob's digest."""
        data = read_small(self._bucket, layout.in_entry(self._namespace, entry_id, layout.HOMES))
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            lenders = json.loads(data or b"{}").items()
            return {
                one: home for home, blobs in lenders if ENTRY_ID.fullmatch(home) for one in blobs
            }
        return {}

    def borrow(self, entry_id: str, homes: Homes) -> None:
        """The borrower's word comes first, so that its removal finds every note."""
        lenders: dict[str, list[str]] = {}
        for sha256, home in homes.items():
            lenders.setdefault(home, []).append(sha256)
        name = layout.in_entry(self._namespace, entry_id, layout.HOMES)
        write_small(self._bucket, name, json.dumps(lenders).encode())
        for home in lenders:
            write_small(self._bucket, self.note(home, entry_id), b"\n")

    def note(self, lender: str, borrower: str) -> str:
        return layout.in_entry(self._namespace, lender, layout.LENT + borrower)

    def needed(self, lender: str, parts: Iterable[str]) -> set[str]:
        """Those of its parts that must outlive it."""
        needed = set()
        for part in parts:
            if ENTRY_ID.fullmatch(borrower := part.removeprefix(layout.LENT)):
                homes = self.homes(borrower)
                if blobs := {layout.blob(one) for one in homes if homes[one] == lender}:
                    needed |= {part, *blobs}
        return needed
