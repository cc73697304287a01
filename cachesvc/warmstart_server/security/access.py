"""Who may do what."""

from enum import Enum
from typing import Protocol

from warmstart_core.util.errors import CacheError, Reason


class Action(Enum):
    """Each is a verb on a resource of the group warmstart.dev, for Kubernetes RBAC to grant."""

    READ = ("get", "cacheentries")
    PUBLISH = ("create", "")  # as a serving pod may; RBAC grants it only as part of WRITE
    WRITE = ("create", "cacheentries")
    REMOVE = ("delete", "cacheentries")
    PIN = ("update", "cachepins")
    FOLLOW = ("get", "startreports")
    VOUCH = ("update", "startreports")


OF_A_POD = {
    "write": {Action.READ, Action.PUBLISH, Action.WRITE},
    "serve": {Action.READ, Action.PUBLISH},
    "read": {Action.READ},
}
_PHRASES = {
    Action.PUBLISH: "write entries",
    Action.FOLLOW: "read reports",
    Action.VOUCH: "vouch for entries",
}


class RefusalError(CacheError):
    def __init__(self, status: int, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.status = status


def unknown(why: str) -> RefusalError:
    return RefusalError(401, Reason.ACCESS_DENIED, f"the cache service refused the request: {why}")


def forbidden(action: Action, namespace: str | None) -> RefusalError:
    where = f"in the namespace {namespace}" if namespace else "across namespaces"
    what = _PHRASES.get(action, f"{action.name.lower()} entries")
    message = f"the token may not {what} {where}"
    return RefusalError(403, Reason.ACCESS_DENIED, message)


class Caller(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def pod_uid(self) -> str | None:
        """The pod that its token is bound to."""

    @property
    def namespace(self) -> str | None:
        """The one that it belongs to."""

    def may(self, action: Action, namespace: str | None) -> bool:
        """No namespace means all of them. It may wait, unless `ask` has had the same question."""

    async def ask(self, action: Action, namespace: str | None) -> bool:
        """The same, for the event loop."""


class Authenticator(Protocol):
    async def identify(self, token: str) -> Caller:
        """Raises CacheError for a token that proves nothing. It may be empty."""


class Grant:
    """A caller with some actions in one namespace or, with none named, in all."""

    def __init__(
        self, name: str, actions: set[Action], namespace: str | None, pod_uid: str | None = None
    ) -> None:
        self.name, self.pod_uid = name, pod_uid
        self._actions, self.namespace = actions, namespace

    def may(self, action: Action, namespace: str | None) -> bool:
        return action in self._actions and self.namespace in (None, namespace)

    async def ask(self, action: Action, namespace: str | None) -> bool:
        return self.may(action, namespace)


class AllowAll:
    async def identify(self, token: str) -> Caller:
        return Grant("anonymous", set(Action), None)
