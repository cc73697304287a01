"""What the RECORD files of a folder of packages say that its files hold."""

import hashlib
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import cached_property
from pathlib import Path


class Records:
    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _rows(self) -> dict[str, set[str]]:
        """Each file's digests. Two packages may have installed the same one."""
        rows: dict[str, set[str]] = {}
        for record in self._root.glob("*.dist-info/RECORD"):
            with suppress(OSError):
                for row in record.read_text("utf-8", "replace").splitlines():
                    name, is_hashed, rest = row.partition(",sha256=")
                    if is_hashed:
                        rows.setdefault(name, set()).add(rest.partition(",")[0].rstrip("="))
        return rows

    def lists(self, name: str) -> bool:
        return name in self._rows

    def vouches_for(self, name: str, content: bytes) -> bool:
        hashed = hashlib.sha256(content)
        # Some installers write the digest in hexadecimal.
        forms = {urlsafe_b64encode(hashed.digest()).decode().rstrip("="), hashed.hexdigest()}
        return not forms.isdisjoint(self._rows.get(name, ()))
