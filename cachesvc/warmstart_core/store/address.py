"""From the text of `--cache` to a store."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from warmstart_core.store import Store
from warmstart_core.store.folder import Folder, FolderStore
from warmstart_core.store.http import HttpClient
from warmstart_core.store.service import ServiceStore
from warmstart_core.util.errors import CommandError
from warmstart_core.util.files import read_text
from warmstart_core.util.redaction import redact_urls
from warmstart_core.util.user_dirs import owner_token_file

# Text that was meant as an address must not quietly become a folder of that name.
_MEANT_AS_URL = re.compile(r"[^/]*:/|https?(:|//)|[\w.-]+:\d+(/|$)", re.IGNORECASE)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def locate(
    address: str,
    token_file: Path | None = None,
    ca_file: Path | None = None,
    headers: Mapping[str, str] | None = None,
) -> Folder | HttpClient:
    if address.startswith("file:///"):
        address = unquote(address.removeprefix("file://"))
    elif not address.strip() or _MEANT_AS_URL.match(address):
        read_ca = partial(read_text, ca_file) if ca_file else str
        url = service_url(address)
        if token_file is None and url.hostname in _THIS_MACHINE:
            owners = owner_token_file(url.port or 80)
            token_file = owners if os.path.exists(owners) else None
        return HttpClient(url, token_file, read_ca, headers or {})
    return Folder.for_agents(Path(os.path.expanduser(address)).absolute())


def open_store(place: Folder | HttpClient | str, namespace: str) -> Store:
    place = locate(place) if isinstance(place, str) else place
    if isinstance(place, HttpClient):
        return ServiceStore(place, namespace)
    return FolderStore(place, namespace)


def service_url(address: str) -> SplitResult:
    try:
        url = urlsplit(address.strip())
        if url.scheme == "s3":
            raise ValueError("a bucket is reached through `warmstart server`; give that one's URL")
        if url.scheme not in ("http", "https"):
            raise ValueError("give a folder, or a URL that starts with http:// or https://")
        if not url.hostname:
            raise ValueError("it names no host")
        if url.username or url.query or url.fragment:
            raise ValueError("it may not have a user name, a query or a fragment")
        if not re.fullmatch(r"[!-~]+", url.geturl()):
            raise ValueError("it has a space or a character outside ASCII")
        url.hostname.encode("idna")
        if url.port == 0:
            raise ValueError("its port is 0")
    except ValueError as error:
        raise CommandError(
            f"the cache address {redact_urls(address)!r} is malformed: {error}"
        ) from None
    return url
