"""What the agent asks of the Hugging Face hub, under the variables that the hub's client obeys."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from warmstart_agent import __version__
from warmstart_agent.engine.hub_models import HubModel, hub_home
from warmstart_agent.weights.web import Web, read_steadily
from warmstart_core.formats.manifest import COMMIT, is_relative_name
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import Readable, read_text
from warmstart_core.util.redaction import redact_urls

_SILENCE_SECONDS = 30
_SMALL_FILE_BYTES = 1 << 20
_NEXT_PAGE = re.compile(r'<([^>]+)>; *rel="next"')

T = TypeVar("T")


@dataclass(frozen=True)
class Listed:
    name: str
    size: int
    oid: str  # a large file's SHA-256, or else git's id of it


class Hub:
    def __init__(self, token: object = None) -> None:
        self._endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
        self._web, self._token = Web(str(self), _SILENCE_SECONDS), token
        self._at_the_cdn: dict[str, str] = {}  # the hub's rate limit counts each redirect
        self._locating = threading.Lock()

    def __str__(self) -> str:
        return f"the hub at {redact_urls(self._endpoint)}"

    def resolve(self, model: HubModel) -> str:
        url = f"{self._endpoint}/api/models/{model.name}/revision/{quote(model.revision, safe='')}"
        return self._ask(url, _commit)[0]

    def files(self, model: str, commit: str) -> list[Listed]:
        url = f"{self._endpoint}/api/models/{model}/tree/{commit}?recursive=true&expand=false"
        found: list[Listed] = []
        while url:
            page, url = self._ask(url, _files)
            found += page
        return found

    def read(self, model: str, commit: str, name: str, offset: int, size: int) -> memoryview:
        url = f"{self._endpoint}/{model}/resolve/{commit}/{quote(name)}"

        @contextmanager
        def opened(at: str) -> Iterator[Readable]:
            wanted = {"Range": f"bytes={offset}-{offset + size - 1}"}
            with self._web.get(at, self._headers(at) | wanted) as answer:
                if offset and answer.status != HTTPStatus.PARTIAL_CONTENT:
                    raise CacheError(Reason.UNSUPPORTED_COMMAND, f"{self} sends only whole files")
                yield answer

        def read_at(at: str) -> memoryview:
            data = read_steadily(str(self), lambda: opened(at), size, _SILENCE_SECONDS)
            if len(data) < size:
                raise CacheError(Reason.CACHE_UNAVAILABLE, f"{self} cut {name} short")
            return data

        if not offset and size < _SMALL_FILE_BYTES and not name.endswith(".safetensors"):
            return read_at(url)
        expired = ""
        for _ in range(2):
            try:
                return read_at(expired := self._located(url, expired))
            except CacheError as error:
                if error.reason is not Reason.ACCESS_DENIED or self._is_own(expired or url):
                    raise
        return read_at(url)  # this CDN serves only the range that was resolved

    def _located(self, url: str, expired: str) -> str:
        """Asked for without a range, since the hub binds a signed URL to that."""
        with self._locating:
            if self._at_the_cdn.get(url, expired) == expired:
                self._at_the_cdn[url] = self._web.locate(url, self._headers(url))
            return self._at_the_cdn[url]

    def _ask(self, url: str, take: Callable[[Any], T]) -> tuple[T, str]:
        """With the URL of the next page, if there is one."""
        with self._web.get(url, self._headers(url)) as answer:
            text, more = answer.read(), _NEXT_PAGE.search(answer.headers.get("Link", ""))
        try:
            return take(json.loads(text)), more[1] if more else ""
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CacheError(Reason.CACHE_UNAVAILABLE, f"{self} gave a malformed answer") from None

    def _is_own(self, url: str) -> bool:
        return url.startswith(f"{self._endpoint}/")

    def _headers(self, url: str) -> dict[str, str]:
        if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
            raise CacheError(Reason.DISABLED, "HF_HUB_OFFLINE rules out the hub")
        headers = {"User-Agent": f"warmstart/{__version__}"}
        if self._is_own(url) and (token := _token(self._token)):
            headers["Authorization"] = f"Bearer {token}"
        return headers


def _token(given: object) -> str:
    named = (given, *map(os.environ.get, ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")))
    token = next((one for one in named if one and isinstance(one, str)), "")
    with suppress(OSError, ValueError):
        token = token or read_text(Path(os.environ.get("HF_TOKEN_PATH") or hub_home() / "token"))
    if not re.fullmatch(r"[!-~]*", token := token.strip()):  # or an error would quote it
        raise CacheError(Reason.ACCESS_DENIED, "the hub's token must be one word, in ASCII")
    return token


def _commit(document: Any) -> str:
    if not COMMIT.fullmatch(commit := str(document["sha"])):
        raise ValueError
    return commit


def _files(document: Any) -> list[Listed]:
    files = [
        Listed(one["path"], int(one["size"]), str((one.get("lfs") or one)["oid"]))
        for one in document
        if one["type"] == "file"
    ]
    if not all(is_relative_name(file.name) for file in files):
        raise ValueError
    return files
