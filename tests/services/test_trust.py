"""Tokens from a file, TLS and signatures. tests/cluster has Kubernetes' own tokens."""

import json
import os
import ssl
import subprocess
import uuid
from dataclasses import replace

import pytest

from devkit.hub import Hub
from devkit.local import free_port, run, running, wait_for
from devkit.servers import BUCKET, CacheService, Certificates
from support.entries import KEY, published, refusal_of
from support.needs import need_programs
from support.paths import ROOT, WARMSTART
from warmstart_core.admin import Policy
from warmstart_core.admin.admins import ServiceAdmin
from warmstart_core.formats.report import Report
from warmstart_core.store.address import locate, open_store
from warmstart_core.util.errors import CacheError
from warmstart_operator.controllers.self_test import _signing_keys
from warmstart_server.security.signing import Keyring

pytestmark = pytest.mark.usefixtures("quick_packing")

ROLES = {"reader": "read a", "writer": "write a", "local": "admin a", "admin": "admin *"}
HOLDER = "1" * 32


def token(name):
    return f"s3cr3t-of-the-{name}"


def assert_absent(find):
    if (refusal := refusal_of(find, "0" * 64)).reason != "NoEntry":
        raise refusal


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    tokens = folder / "tokens"
    tokens.write_text("".join(f"{token(name)} {role}\n" for name, role in ROLES.items()))
    with CacheService(folder, None, None, f"--tokens={tokens}", tls=True) as service:

        def client(name, headers=None):
            (folder / name).write_text(token(name))
            return locate(service.url, folder / name, service.tls.ca, headers)

        service.client, service.tokens = client, tokens
        yield service
        assert "s3cr3t" not in service.log.read_text() + service.get("/metrics")


READ = "lookup find nearest report manifest blob list rung"
WRITE = f"{READ} put probe commit lease quarantine close descend"


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("stranger", ""),
        ("reader", READ),
        ("writer", WRITE),
        ("local", f"{WRITE} remove follow holder"),
        ("admin", f"{WRITE} remove follow holder elsewhere all gc pin"),
    ],
)
def test_each_role_can_do_just_what_it_should(guarded, tmp_path, name, allowed):
    admin, client = guarded.client("admin"), guarded.client(name)
    ours, theirs = (published(open_store(admin, space), tmp_path, space, name) for space in "ab")
    store, admin, blob = open_store(client, "a"), ServiceAdmin(client), ours.blobs[0]
    content = next(tmp_path.rglob(blob.sha256)).read_bytes()
    pods_report = f"namespaces/a/reports/{uuid.uuid4()}"
    steps = {
        "lookup": lambda: store.lookup(ours.launch_key),
        "find": lambda: assert_absent(store.find),
        "nearest": lambda: store.nearest({}),
        "report": lambda: store.send_report(Report("hit", "", "", ready_seconds=1).encode()),
        "probe": store.try_writing,
        "follow": lambda: assert_absent(lambda _: client.call("GET", pods_report, None, 30)),
        "holder": lambda: client.call("GET", f"namespaces/a/holders/{HOLDER}", None, 30),
        "manifest": lambda: store.manifest(ours.id),
        "blob": lambda: store.open_blob(ours.id, blob.sha256).__enter__(),
        "list": lambda: admin.entries("a"),
        "put": lambda: store.put_blob(ours.id, blob.sha256, content, blob.size),
        "commit": lambda: store.commit(ours),
        "lease": lambda: store.lease(ours.launch_key, HOLDER, 1),
        "quarantine": lambda: store.quarantine(ours.id, "why"),
        "close": lambda: store.quarantine_key(ours.launch_key, "why"),
        "rung": lambda: store.rung("0" * 64),
        "descend": lambda: store.set_rung("0" * 64, 1),
        "remove": lambda: admin.remove("a", ours.id),
        "elsewhere": lambda: open_store(client, "b").manifest(theirs.id),
        "all": lambda: admin.entries(None),
        "gc": lambda: admin.collect(Policy(), dry_run=True),
        "pin": lambda: client.call("PUT", "pins", {}, 30),
    }
    for what, step in steps.items():
        if what in allowed.split():
            step()
        else:
            assert refusal_of(step).reason == "AccessDenied", what


def test_a_reader_can_claim_an_entry_only_for_a_pinned_holder(guarded, tmp_path):
    admin, claims = guarded.client("admin"), guarded.store_folder / "v1/a/claims"
    published(open_store(admin, "a"), tmp_path, "a")
    admin.call("PUT", "pins", {"a": [HOLDER]}, 30)
    for holder in ("2" * 32, HOLDER):
        open_store(guarded.client("reader", {"Warmstart-Holder": holder}), "a").lookup(KEY.digest)
    wait_for("the claim", lambda: any(e.pinned for e in ServiceAdmin(admin).entries("a")), 10)
    assert [path.name[:32] for path in claims.iterdir()] == [HOLDER]


def test_the_token_and_the_certificate_change_under_a_running_agent(guarded, tmp_path):
    client = guarded.client("reader")
    published(open_store(guarded.client("writer"), "a"), tmp_path, "a")
    store, before = open_store(client, "a"), guarded.tokens.read_text()
    assert "certificate verify failed" in str(
        refusal_of(open_store(replace(client, read_ca=str), "a").lookup, KEY.digest)
    )
    guarded.tokens.write_text(before + f"{token('next')} read a\n")
    client.token_file.write_text(token("next"))
    Certificates(guarded.tls.ca.parent)

    def works():
        try:
            return store.lookup(KEY.digest)
        except CacheError:
            return None

    assert wait_for("both to be read again", works, 30)
    guarded.tls.key.write_text("half written")
    guarded.tokens.write_text("half written")
    wait_for("a warning", lambda: guarded.log.read_text().count("keeping the last") >= 2, 30)
    assert works()
    guarded.tokens.write_text(before)


def test_without_a_token_a_pod_compiles_and_a_prewarm_says_why(guarded, agent):
    place = {"WARMSTART_CACHE": guarded.url, "WARMSTART_CA_FILE": str(guarded.tls.ca)}
    report = agent.serve(until="not published", **place)
    assert (report["reason"], "--token-file" in report["message"]) == ("AccessDenied", True)
    done = agent.finish("prewarm", **place)
    assert (done.returncode, "AccessDenied" in done.stderr) == (10, True)


class Tampering:
    """One with the bucket's and Redis's credentials, and no signing key."""

    def __init__(self, service, minio, redis_server, folder):
        self._s3, self.namespace = minio.client, uuid.uuid4().hex
        self.redis = redis_server.client()
        self.store = open_store(service.url, self.namespace)
        self.entry = published(self.store, folder, self.namespace)
        self.other_key = published(self.store, folder, self.namespace, model="other")
        space = uuid.uuid4().hex
        self.other_namespace = published(open_store(service.url, space), folder, space)

    def _name(self, entry, part):
        return f"some/prefix/v1/{entry.namespace}/entries/{entry.id}/{part}"

    def read(self, entry, part):
        return self._s3.get_object(Bucket=BUCKET, Key=self._name(entry, part))["Body"].read()

    def write(self, entry, part, data):
        self._s3.put_object(Bucket=BUCKET, Key=self._name(entry, part), Body=data)

    def point_at(self, entry):
        name = f"some/prefix/v1/{self.namespace}/keys/{KEY.digest}"
        self._s3.put_object(Bucket=BUCKET, Key=name, Body=entry.id.encode())

    def indexed(self, entry):
        (name,) = self.redis.keys(f"*{entry.namespace}*{entry.launch_key}")
        return name

    def alter(self):
        document = json.loads(self.entry.encode())
        document["blobs"][0]["sha256"] = "0" * 64
        self.write(self.entry, "manifest.json", json.dumps(document).encode())

    def unsign(self):
        self._s3.delete_object(Bucket=BUCKET, Key=self._name(self.entry, "signature"))

    def sign_with_own_key(self):
        keyring = Keyring()
        keyring.load("k" * 32)
        self.write(self.entry, "signature", keyring.sign(self.entry))

    def copy_from_another_key(self):
        self.point_at(self.other_key)

    def copy_from_another_namespace(self, relabel=False):
        here = replace(self.other_namespace, namespace=self.namespace)
        self.write(here, "signature", self.read(self.other_namespace, "signature"))
        self.write(here, "manifest.json", (here if relabel else self.other_namespace).encode())
        self.point_at(here)

    def copy_and_relabel(self):
        self.copy_from_another_namespace(relabel=True)


@pytest.fixture
def tampering(service, minio, redis_server, tmp_path):
    return Tampering(service, minio, redis_server, tmp_path)


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        (Tampering.alter, "Untrusted"),
        (Tampering.unsign, "Untrusted"),
        (Tampering.sign_with_own_key, "Untrusted"),
        (Tampering.copy_and_relabel, "Untrusted"),
        (Tampering.copy_from_another_key, "CorruptEntry"),
        (Tampering.copy_from_another_namespace, "CorruptEntry"),
    ],
)
def test_what_was_changed_in_the_bucket_is_a_miss_and_a_metric(service, tampering, how, reason):
    before = service.metric("rejected_entries_total", source="store")
    how(tampering)
    tampering.redis.flushall()
    assert refusal_of(tampering.store.lookup, KEY.digest).reason == reason
    assert service.metric("rejected_entries_total", source="store") == before + 1


@pytest.mark.parametrize("source", ["altered", "other_key", "other_namespace"])
def test_what_was_changed_in_redis_is_a_metric_and_the_bucket_answers(service, tampering, source):
    before = service.metric("rejected_entries_total", source="index")
    name = tampering.indexed(tampering.entry)
    if source == "altered":
        planted = tampering.redis.get(name).replace(b'"served"', b'"eager"')
    else:
        planted = tampering.redis.get(tampering.indexed(getattr(tampering, source)))
    tampering.redis.set(name, planted)
    assert tampering.store.lookup(KEY.digest) == tampering.entry
    assert service.metric("rejected_entries_total", source="index") == before + 1


def test_keys_rotate_without_losing_an_entry_or_adopting_a_forged_one(tmp_path):
    keys, (old, new) = tmp_path / "keys", ("o" * 32, "n" * 32)
    service = CacheService(tmp_path, None, None, f"--signing-keys={keys}")
    store, admin = open_store(service.url, "default"), ServiceAdmin(locate(service.url))
    keys.write_text(old)
    with service:
        entry = published(store, tmp_path)
        forged = published(open_store(str(service.store_folder), "default"), tmp_path, model="x")
        keys.write_text(f"{new}\n{old}\n")
        wait_for("new signatures", lambda: admin.sign_again(None) == 1, 30)
    keys.write_text(new)
    with service:
        assert store.lookup(entry.launch_key) == entry
        assert refusal_of(store.lookup, forged.launch_key).reason == "Untrusted"


def test_what_only_a_stolen_key_signed_goes_with_it_and_is_counted(tmp_path, minio, redis_server):
    keys, (stolen, new) = tmp_path / "keys", ("s" * 32, "n" * 32)
    keys.write_text(stolen)
    options = (f"--signing-keys={keys}", f"--store=s3://{BUCKET}/stolen", "--gc-interval=0.2")
    with CacheService(tmp_path, minio, redis_server, *options) as service:
        store, admin = open_store(service.url, "default"), ServiceAdmin(locate(service.url))
        forged = published(store, tmp_path)
        keys.write_text(f"{new} {stolen}")

        def is_signed_with_the_new_key():
            entry = published(store, tmp_path, model="later")
            name = f"stolen/v1/default/entries/{entry.id}/signature"
            (ours := Keyring()).load(new)
            return minio.client.get_object(Bucket=BUCKET, Key=name)["Body"].read() == ours.sign(
                entry
            )

        wait_for("the new key", is_signed_with_the_new_key, 30, 1)
        admin.collect(Policy(), False)
        assert (store.lookup(forged.launch_key), service.metric("unknown_key_entries")) == (
            forged,
            0,
        )
        keys.write_text(new)
        wait_for("the count", lambda: service.metric("unknown_key_entries") == 1, 30)
        assert refusal_of(store.lookup, forged.launch_key).reason == "Untrusted"
        assert "1 of the stored entries" in _signing_keys(service.url, str, "home", "warmstart")


def test_with_no_options_the_service_is_its_owners_alone(agent):
    port = free_port()
    agent.variables |= {"WARMSTART_CACHE": f"http://localhost:{port}", "XDG_CONFIG_HOME": ""}
    command, stranger = [WARMSTART, "server", f"--port={port}"], agent.replica("stranger")
    with running(command, agent.folder / "server.log", env=agent.environment({})):
        wait_for("the service", lambda: agent.ask("cache", "ls").returncode == 0, 30)
        assert stranger.serve(until="not published")["reason"] == "AccessDenied"
        assert [agent.fill()["outcome"], agent.serve()["outcome"]] == ["miss", "hit"]
    (token,) = agent.folder.glob(".config/warmstart/tokens/*")
    assert token.stat().st_mode & 0o077 == 0


def test_a_ca_from_plain_openssl_is_trusted_on_the_newest_python(tmp_path):
    need_programs("openssl")
    if not (python := ROOT / ".tools/python3.14/bin/python").exists():
        pytest.skip("Python 3.14 is not installed: run hack/setup")
    new = ["-newkey", "rsa:2048", "-nodes", "-x509", "-subj"]
    run("openssl", "req", *new, "/CN=ca", "-keyout", "ca.key", "-out", "ca.crt", cwd=tmp_path)
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", *new, "/CN=s", *signed, "-keyout", "key", "-out", "crt", cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with Hub() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        words = ["cache", "ls", f"--cache=https://127.0.0.1:{server.port}", "--ca-file=ca.crt"]
        variables = os.environ | {"PYTHONPATH": str(ROOT / "cachesvc")}
        subprocess.run([python, "-m", "warmstart_agent", *words], env=variables, cwd=tmp_path)
    assert server.requests
