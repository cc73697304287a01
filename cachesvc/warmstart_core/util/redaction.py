"""Keeps secrets out of messages. formats/shown.py says what else may be shown."""

import re
from typing import Any

from warmstart_core.util.digests import digest

_SECRET_NAME = re.compile(
    r"secret|passw|credential|authoriz|(^|[^a-z])(token|key|apikey|auth)($|[^a-z])", re.IGNORECASE
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"(://[^?\s]*\?)\S+")


def names_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def redact_urls(text: str) -> str:
    return _URL_QUERY.sub(r"\1***", _URL_LOGIN.sub("***@", text))


def redacted(value: Any, name: str = "") -> Any:
    """`value` as keys and signatures digest it. Stored entries depend on this very form."""
    if value is not None and names_secret(name):
        return f"hidden {digest(value)[:16]}"
    if isinstance(value, dict):
        return {key: redacted(item, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    if isinstance(value, str) and redact_urls(value) != value:
        return f"{redact_urls(value)} {digest(value)[:16]}"
    return value
