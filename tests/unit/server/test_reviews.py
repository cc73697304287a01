"""Tokens while Kubernetes is slow or away, and a new CA. tests/cluster has the real API server."""

import asyncio
import base64
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509

from warmstart_core.util.errors import CacheError
from warmstart_net.certificates import Pair
from warmstart_server.backends.kube import AwayError
from warmstart_server.security import cluster_keys, reviews
from warmstart_server.security.signing import Keyring
from warmstart_server.security.token_review import TokenReview


def token(name, seconds=3600):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + seconds}).encode())
    return f"{name}.{claims.decode().rstrip('=')}.x"


class Kubernetes:
    def __init__(self):
        self.is_away, self.passes, self.asked, self.answers = False, True, 0, threading.Event()
        self.answers.set()

    def review(self, *_):
        self.asked += 1
        self.answers.wait()
        if self.is_away:
            raise AwayError("it is away")
        user = {"username": "system:serviceaccount:team:default"}
        return {"authenticated": self.passes, "audiences": ["warmstart.dev/read"], "user": user}


class Redis(dict):
    def __bool__(self):
        return True

    def set(self, name, value, _):
        self[name] = value

    def delete(self, name):
        self.pop(name, None)


@pytest.fixture
def kube(monkeypatch):
    monkeypatch.setattr(reviews, "TRUST_SECONDS", 0.01)
    monkeypatch.setattr(reviews, "_PATIENCE_SECONDS", 0.3)
    yield (kube := Kubernetes())
    kube.answers.set()


def replica(kube, redis=None, key="k" * 32):
    (keyring := Keyring()).load(key)
    authenticator = TokenReview(kube, redis, keyring)

    def outcome(token):
        time.sleep(0.02)
        try:
            return asyncio.run(authenticator.identify(token)).namespace
        except CacheError as error:
            return error.reason

    outcome.authenticator = authenticator
    return outcome


def test_a_token_that_has_passed_outlasts_an_outage_but_not_its_expiry_or_a_refusal(kube):
    ask, known, brief = replica(kube), token("known"), token("brief", 1)
    assert (ask(known), ask(brief)) == ("team", "team")
    kube.is_away = True
    time.sleep(1.1)
    assert [ask(one) for one in (known, brief, token("new"))] == ["team", *["CacheUnavailable"] * 2]
    kube.is_away, kube.passes = False, False
    assert ask(known) == "AccessDenied"
    kube.is_away = True
    assert ask(known) != "team"


def test_a_crowd_asks_once_for_each_token_and_holds_up_no_known_pod(kube):
    ask, known, new = replica(kube), token("known"), token("new")
    ask(known)
    kube.answers.clear()

    async def crowd():
        waiting = asyncio.gather(*(ask.authenticator.identify(new) for _ in range(300)))
        await asyncio.sleep(0.05)
        assert (await ask.authenticator.identify(known)).namespace == "team"
        assert not waiting.done()
        kube.answers.set()
        return len(await waiting)

    assert (asyncio.run(crowd()), kube.asked) == (300, 3)


def test_replicas_tell_each_other_who_has_passed_and_nobody_else_can(kube):
    redis, known, other = Redis(), token("known"), token("other")
    replica(kube, redis)(known)
    (note,) = redis.values()
    replica(kube, redis, key="x" * 32)(other)
    kube.is_away = True
    assert (replica(kube, redis)(known), replica(kube, redis)(other)) == (
        "team",
        "CacheUnavailable",
    )
    redis.update(dict.fromkeys(redis, note))
    assert replica(kube, redis)(other) == "CacheUnavailable"


def test_a_new_ca_is_trusted_long_before_it_is_used(monkeypatch):
    stored, began = {"secrets": {}, "configmaps": {}}, datetime.now(UTC)
    kube = SimpleNamespace(
        namespace="w", get=lambda kind, _: stored[kind], update=stored.__setitem__
    )

    def after(minutes):
        """Which of the published CAs a new replica's certificate is from."""
        moment = began + timedelta(minutes=minutes)
        monkeypatch.setattr(cluster_keys, "datetime", SimpleNamespace(now=lambda _: moment))
        server = Pair.read(cluster_keys.ClusterKeys(kube, "cache").server_pem()).certificate
        issuer = server.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value
        published = x509.load_pem_x509_certificates(stored["configmaps"]["data"]["ca.crt"].encode())
        ids = (x509.SubjectKeyIdentifier.from_public_key(ca.public_key()) for ca in published)
        return [one.digest == issuer.key_identifier for one in ids]

    assert after(0) == [True]
    stored["secrets"]["data"]["ca.pem"] = ""
    assert [after(n) for n in (60, 69, 71, 81)] == [
        [False, True],
        [False, True],
        [True, False],
        [True],
    ]
