"""Noting in Redis which entries and launch keys any replica has changed since a survey."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmstart_core.formats import layout
from warmstart_core.store.bucket import Bucket
from warmstart_core.util.files import Readable
from warmstart_server.backends.redis import Shared

Marks = dict[str, str]  # by an entry's id or a launch key, a word that each change replaces

ERA = "era"  # the one field that is no mark. It is new whenever marks may have been lost.
_KEPT_SECONDS = 3600  # longer than a survey is believed


class Changes:
    def __init__(self, redis: Shared | None) -> None:
        self._redis = redis
        self._unnoted: set[str] = set()  # the namespaces with a change that Redis missed

    def note(self, namespace: str, what: str) -> None:
        if self._redis and not self._redis.set_field(_name(namespace), what, _word()):
            self._unnoted.add(namespace)
        elif self._unnoted:
            self.own_up()

    def own_up(self) -> None:
        for namespace in self._unnoted.copy():
            self._unnoted.discard(namespace)
            if not (self._redis and self._redis.delete(_name(namespace))):
                self._unnoted.add(namespace)
                return

    def marks(self, namespace: str) -> Marks:
        """With no era if they cannot be relied on."""
        if self._redis is None or namespace in self._unnoted:
            return {}
        return self._redis.fields(_name(namespace)) or {}

    def begin_survey(self, namespace: str) -> Marks:
        if self._redis:
            self.own_up()
            self._redis.set_field(_name(namespace), ERA, _word(), only_if_absent=True)
            marks, long_ago = self.marks(namespace), str(int(time.time() - _KEPT_SECONDS))
            old = [what for what in marks if what != ERA and marks[what] < long_ago]
            self._redis.drop_fields(_name(namespace), old)
        return self.marks(namespace)


def _name(namespace: str) -> str:
    return f"{namespace}:changes"


def _word() -> str:
    return f"{int(time.time())}-{secrets.token_hex(4)}"


class NotingBucket:
    """Every write of the service passes here, so none can be forgotten."""

    def __init__(self, bucket: Bucket, changes: Changes) -> None:
        self._bucket, self._changes = bucket, changes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bucket, name)

    def __str__(self) -> str:
        return str(self._bucket)

    def put(self, name: str, content: Readable) -> None:
        with self._changing(name):
            self._bucket.put(name, content)

    def delete(self, *names: str) -> None:
        with self._changing(*names):
            self._bucket.delete(*names)

    @contextmanager
    def _changing(self, *names: str) -> Iterator[None]:
        try:
            yield
        finally:  # a write that failed may have been made
            parts, pointers = (
                map(kind.fullmatch, names) for kind in (layout.ENTRY_PART, layout.POINTER)
            )
            changed = {(one["namespace"], one["id"]) for one in parts if one}
            for namespace, what in changed | {
                (one["namespace"], one["key"]) for one in pointers if one
            }:
                self._changes.note(namespace, what)
