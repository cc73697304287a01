"""ServiceAccount tokens, checked by Kubernetes. A token's audience says what it is for."""

import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from cachetools import TTLCache, cached

from warmstart_core.formats.layout import POD_UID
from warmstart_server.backends.kube import Kube, Object
from warmstart_server.security.access import OF_A_POD, Action, Caller, Grant, unknown

_GROUP = "warmstart.dev"
_MANAGE = f"{_GROUP}/manage"  # RBAC decides, in any namespace
_AUDIENCES = [*(f"{_GROUP}/{role}" for role in OF_A_POD), _MANAGE]
_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):[^:]+")
_TOKEN = re.compile(r"[\w.-]{1,8192}", re.ASCII)
_TRUST_SECONDS = 60  # how long a revoked token or role may go on working

T = TypeVar("T")


def _remembered(function: Callable[..., T]) -> Callable[..., T]:
    cache: TTLCache[Any, T] = TTLCache(2048, _TRUST_SECONDS)
    return cached(cache, lock=threading.Lock())(function)


class TokenReview:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._caller = _remembered(self._review)

    def identify(self, token: str) -> Caller:
        if not token:
            raise unknown("it has no token; see --token-file")
        if _TOKEN.fullmatch(token) and (caller := self._caller(token)):
            return caller
        raise unknown(f"its token has expired, or lacks an audience of {', '.join(_AUDIENCES)}")

    def _review(self, token: str) -> Caller | None:
        spec = {"token": token, "audiences": _AUDIENCES}
        review = self._kube.review("authentication.k8s.io", "TokenReview", spec)
        # An authenticator that knows nothing of audiences accepts a token and names none.
        audiences = review.get("audiences", ()) if review.get("authenticated") else ()
        if _MANAGE in audiences:
            user = review["user"]
            return _Manager(user["username"], _remembered(partial(self._is_allowed, user)))
        for role in OF_A_POD:
            if f"{_GROUP}/{role}" in audiences:
                account = _ACCOUNT.fullmatch(review["user"]["username"])
                pod_uid = _pod_uid(review["user"])
                return account and Grant(account[0], OF_A_POD[role], account[1], pod_uid)
        return None

    def _is_allowed(self, user: Object, action: Action, namespace: str | None) -> bool:
        verb, resource = action.value
        asked = {"group": _GROUP, "resource": resource, "verb": verb, "namespace": namespace}
        spec = {field: user.get(field) for field in ("uid", "groups", "extra")}
        spec |= {"user": user["username"], "resourceAttributes": asked}
        review = self._kube.review("authorization.k8s.io", "SubjectAccessReview", spec)
        return bool(review.get("allowed"))


def _pod_uid(user: Object) -> str | None:
    uids = user.get("extra", {}).get("authentication.kubernetes.io/pod-uid", ())
    return next(filter(POD_UID.fullmatch, uids), None)


class _Manager:
    pod_uid = namespace = None

    def __init__(self, name: str, is_allowed: Callable[[Action, str | None], bool]) -> None:
        self.name, self._is_allowed = name, is_allowed

    def may(self, action: Action, namespace: str | None) -> bool:
        return self._is_allowed(Action.WRITE if action is Action.PUBLISH else action, namespace)
