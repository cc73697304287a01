"""Tokens from a file, for use outside Kubernetes."""

import hashlib
import os
import re
from pathlib import Path

from warmstart_core.formats.manifest import NAMESPACE
from warmstart_core.util.files import read_text, replacing
from warmstart_server.security.access import OF_A_POD, Action, Caller, Grant, unknown
from warmstart_server.security.signing import new_key

_ROLES = OF_A_POD | {"admin": set(Action)}
_SHORTEST_TOKEN = 16


class TokenFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._grants: dict[bytes, Grant] = {}

    def refresh(self) -> None:
        """Raises OSError or ValueError, and then keeps the tokens that it had."""
        grants = {}
        for number, line in enumerate(read_text(self._path).splitlines(), start=1):
            if words := re.sub(r"(^|\s)#.*", "", line).split():
                if problem := _problem(words):  # never the line itself, which has a token
                    raise ValueError(f"line {number}: {problem}")
                token, role, namespace = words
                if _hashed(token) in grants:
                    raise ValueError(f"line {number}: its token is on an earlier line too")
                scope = None if namespace == "*" else namespace
                grants[_hashed(token)] = Grant(_hashed(token).hex(), _ROLES[role.lower()], scope)
        self._grants = grants

    async def identify(self, token: str) -> Caller:
        if grant := self._grants.get(_hashed(token)):
            return grant
        raise unknown("its token is not known" if token else "it has no token; see --token-file")


class OwnerToken:
    """For a service that was given no tokens. Its owner's commands find this one by themselves."""

    def __init__(self) -> None:
        self._token = new_key()

    def publish(self, path: Path) -> None:
        """Raises OSError. It is new at each start: another user may have held the port since."""
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(f"{self._token}\n".encode())

    async def identify(self, token: str) -> Caller:
        if _hashed(token) == _hashed(self._token):
            return Grant("owner", set(Action), None)
        raise unknown("it serves only the user who started it; for others, give it --tokens")


def _problem(words: list[str]) -> str | None:
    if len(words) != 3:
        return "it must be TOKEN ROLE NAMESPACE, with spaces between"
    token, role, namespace = words
    if role.lower() not in _ROLES:
        return f"the second word must be one of {', '.join(_ROLES)}"
    if len(token) < _SHORTEST_TOKEN or not token.isascii():
        return f"a token needs at least {_SHORTEST_TOKEN} characters, in ASCII"
    if namespace == "*":
        return None if role.lower() == "admin" else "only admin may have * as its namespace"
    return None if NAMESPACE.fullmatch(namespace) else "the third word is not a namespace"


def _hashed(token: str) -> bytes:
    """So that the time of a comparison tells nothing about a token."""
    return hashlib.sha256(token.encode()).digest()
