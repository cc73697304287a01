"""ServiceAccount tokens, checked by Kubernetes. A token's audience says what it is for."""

import hashlib
import json
import re
import time
from base64 import urlsafe_b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from anyio import to_thread

from warmstart_core.formats.layout import POD_UID
from warmstart_server.backends.kube import Kube, KubeError, Object
from warmstart_server.backends.redis import Shared
from warmstart_server.security.access import OF_A_POD, Action, Caller, Grant, unknown
from warmstart_server.security.reviews import Reviews
from warmstart_server.security.signing import Keyring

_GROUP = "warmstart.dev"
_MANAGE = f"{_GROUP}/manage"  # RBAC decides, in any namespace
_AUDIENCES = [*(f"{_GROUP}/{role}" for role in OF_A_POD), _MANAGE]
_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):[^:]+")
_TOKEN = re.compile(r"[\w.-]{1,8192}", re.ASCII)


class TokenReview:
    def __init__(self, kube: Kube, redis: Shared | None, keyring: Keyring) -> None:
        self._kube, self._redis, self._keyring = kube, redis, keyring
        self._callers, self._rights = Reviews[Caller | None](), Reviews[bool]()

    async def identify(self, token: str) -> Caller:
        if not token:
            raise unknown("it has no token; see --token-file")
        if _TOKEN.fullmatch(token):
            name, until = f"tokens:{hashlib.sha256(token.encode()).hexdigest()}", _expiry(token)
            try:
                caller = await self._callers.answer(name, partial(self._review, token, name), until)
            except KubeError:
                if not (caller := await to_thread.run_sync(self._passed_elsewhere, name, until)):
                    raise
            if caller:
                return caller
        raise unknown(f"its token has expired, or lacks an audience of {', '.join(_AUDIENCES)}")

    def _review(self, token: str, name: str) -> Caller | None:
        spec, until = {"token": token, "audiences": _AUDIENCES}, _expiry(token)
        review = self._kube.review("authentication.k8s.io", "TokenReview", spec)
        caller = self._caller(review, until)
        if self._redis and caller and until:
            self._redis.set(
                name, self._keyring.seal(name, json.dumps(review).encode()), until - time.time()
            )
        elif self._redis and until:
            self._redis.delete(name)
        return caller

    def _passed_elsewhere(self, name: str, until: float) -> Caller | None:
        """At another replica, or before this one restarted."""
        review = self._keyring.unseal(name, self._redis.get(name)) if self._redis else None
        return self._caller(json.loads(review), until) if review and time.time() < until else None

    def _caller(self, review: Object, until: float) -> Caller | None:
        # An authenticator that knows nothing of audiences accepts a token and names none.
        audiences = review.get("audiences", ()) if review.get("authenticated") else ()
        if _MANAGE in audiences:
            return _Manager(self._kube, self._rights, review["user"], until)
        for role in OF_A_POD:
            if f"{_GROUP}/{role}" in audiences:
                account = _ACCOUNT.fullmatch(review["user"]["username"])
                pod_uid = _pod_uid(review["user"])
                return account and Grant(account[0], OF_A_POD[role], account[1], pod_uid)
        return None


def _expiry(token: str) -> float:
    """0 if it has none. It is believed only of a token that Kubernetes has passed."""
    with suppress(ValueError, LookupError, TypeError, RecursionError, OverflowError):
        return float(json.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    return 0


def _pod_uid(user: Object) -> str | None:
    uids = user.get("extra", {}).get("authentication.kubernetes.io/pod-uid", ())
    return next(filter(POD_UID.fullmatch, uids), None)


class _Manager:
    pod_uid = namespace = None

    def __init__(self, kube: Kube, rights: Reviews[bool], user: Object, until: float) -> None:
        self._kube, self._rights, self._user, self._until = kube, rights, user, until
        self.name = str(user["username"])

    async def ask(self, action: Action, namespace: str | None) -> bool:
        return await self._rights.answer(*self._question(action, namespace))

    def may(self, action: Action, namespace: str | None) -> bool:
        return self._rights.answer_on_a_thread(*self._question(action, namespace))

    def _question(
        self, action: Action, namespace: str | None
    ) -> tuple[str, Callable[[], bool], float]:
        verb, resource = (Action.WRITE if action is Action.PUBLISH else action).value
        asked = {"group": _GROUP, "resource": resource, "verb": verb, "namespace": namespace}
        spec = {field: self._user.get(field) for field in ("uid", "groups", "extra")}
        spec |= {"user": self.name, "resourceAttributes": asked}
        review = partial(self._kube.review, "authorization.k8s.io", "SubjectAccessReview", spec)
        return json.dumps(spec), lambda: bool(review().get("allowed")), self._until
