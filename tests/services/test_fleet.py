"""What work costs in a large store, in requests to real MinIO, and what replicas share."""

import hashlib
import io
import json
import random
import uuid
from argparse import Namespace
from collections import Counter
from dataclasses import replace

import pytest

from devkit import fleet
from devkit.servers import BUCKET, REDIS_PASSWORD
from support.entries import refusal_of
from warmstart_core.admin import Policy
from warmstart_core.admin.admins import BucketAdmin
from warmstart_core.formats import layout
from warmstart_core.formats.manifest import Blob, new_weights_id
from warmstart_core.store.folder import Folder
from warmstart_server.backends import redis
from warmstart_server.backends.s3 import S3Bucket
from warmstart_server.catalog import Catalog
from warmstart_server.metrics import Metrics
from warmstart_server.security.signing import Keyring

KEYRING = Keyring()
KEYRING.load("k" * 32)
AT_ONCE = Policy(grace=-5)  # S3's times are whole seconds


class Counting(S3Bucket):
    def __init__(self, minio, prefix):
        options = dict.fromkeys(("s3_encryption", "s3_kms_key", "s3_region", "s3_ca_file"))
        super().__init__(
            BUCKET, prefix, Namespace(**options, s3_endpoint=minio.url, s3_addressing="auto")
        )
        self.counts = Counter()
        for client in (self._reader, self._writer):
            client.meta.events.register(
                "before-call", lambda model, **_: self.counts.update([model.name])
            )

    def list(self, prefix):
        for listed in super().list(prefix):
            self.counts["listed"] += 1
            yield listed

    def cost(self, work, *arguments):
        self.counts.clear()
        work(*arguments)
        return self.counts.copy()


@pytest.fixture
def bucket(minio, monkeypatch):
    monkeypatch.setattr("warmstart_core.admin.retention._SETTLE_SECONDS", 0)
    return Counting(minio, uuid.uuid4().hex)


@pytest.fixture
def replica(bucket, redis_server):
    scope = uuid.uuid4().hex

    def make(has_redis=True, on=bucket, quota=0):
        client = redis.connect(f"127.0.0.1:{redis_server.port}", REDIS_PASSWORD, None, None)
        shared = redis.Shared(client, scope, int) if has_redis else None
        return Catalog(on, KEYRING, shared, Policy(), quota, 0, Metrics())

    return make


def fill(bucket, *entries):
    for entry in entries:
        for name, content in fleet.objects_of(entry, KEYRING).items():
            bucket.put(name, io.BytesIO(content))


def publish(catalog, number, *contents, parent=None):
    """With those blobs beside all of its parent's."""
    blobs = [Blob("triton", "b", hashlib.sha256(one).hexdigest(), len(one), 1) for one in contents]
    entry = replace(
        fleet.compiled("a", number),
        id=uuid.uuid4().hex,
        blobs=blobs,
        answers={},
        inputs={"model": {"name": f"m{number}"}},
    )
    for blob, content in zip(blobs, contents, strict=True):
        catalog.put_blob("a", entry.id, blob.sha256, io.BytesIO(content), blob.size)
    entry = replace(entry, parent=parent.id, blobs=parent.blobs + blobs) if parent else entry
    catalog.commit(entry, None)
    return entry


def contents_of(catalog, entry):
    for blob in entry.blobs:
        with catalog.store("a").open_blob(entry.id, blob.sha256) as content:
            yield content.read()


def test_a_second_replica_lists_searches_and_collects_without_reading_the_entries(replica, bucket):
    fill(bucket, *(fleet.compiled("a", number) for number in range(1, 41)))
    replica().admin.catch_up()
    other = replica()
    assert bucket.cost(other.admin.entries, None, "", True)["listed"] == 0
    assert len(other.admin.entries(None, "", True)) == 40
    assert other.nearest("a", fleet.inputs_of(7))[0].model == "m7"
    for work in (
        lambda: other.nearest("a", fleet.inputs_of(8)),
        lambda: other.admin.entries(None, fleet.compiled("a", 9).id[:12]),
    ):
        assert bucket.cost(work).total() < 20
    assert "GetObject" not in bucket.cost(other.collect, Policy(grace=0))
    alone = replica(has_redis=False)
    alone.admin.catch_up()
    assert "GetObject" not in bucket.cost(alone.collect, Policy(grace=0))


def test_one_replica_runs_retention_and_removes_many_objects_at_a_time(replica, bucket):
    one, other = replica(), replica()
    one.collect_in_turn(600)
    fill(bucket, weights := fleet.weights("a", 30))
    assert bucket.cost(other.collect_in_turn, 600) == {"GetObject": 1}
    assert bucket.cost(one.collect_in_turn, 600)["listed"] > 30
    assert bucket.cost(one.admin.remove, "a", weights.id)["DeleteObject"] < 5
    assert one.admin.entries("a") == []


@pytest.mark.parametrize("seed", [1, 2])
def test_the_index_lists_what_the_bucket_holds_whichever_replica_changed_it(
    replica, bucket, redis_server, seed
):
    chance, replicas, current = random.Random(seed), [replica(), replica()], {}
    for _ in range(25):
        one, number = chance.choice(replicas), chance.randrange(4)
        entry = current.get(number)
        match chance.choice(
            ["publish", "add", "add", "remove", "condemn", "use", "flush", "collect"]
        ):
            case "add" if entry:
                current[number] = publish(one, number, chance.randbytes(9), parent=entry)
            case "remove" if entry:
                one.admin.remove("a", current.pop(number).id)
            case "condemn" if entry and number == 0:
                one.condemn("a", current.pop(number), "it crashed")
            case "use" if entry:
                one.store("a").note_use(entry.id)
            case "flush":
                redis_server.client().flushall()
            case "collect":
                one.collect(AT_ONCE)
            case _ if not one.store("a").verdicts.exist_for(fleet.compiled("a", number)):
                current[number] = publish(one, number, chance.randbytes(9))
        listed = chance.choice(replicas).admin.entries("a", "", True)
        assert sorted(listed, key=str) == sorted(BucketAdmin(bucket, KEYRING).entries("a"), key=str)
        assert all(len(list(contents_of(one, entry))) for entry in current.values())


def test_a_change_that_redis_missed_is_not_lost(replica, redis_server):
    one, other = replica(), replica()
    publish(one, 1, b"x")
    assert len(other.admin.entries("a", "", True)) == 1
    redis_server.client().config_set("maxmemory", 1)
    try:
        publish(one, 2, b"x")
    finally:
        redis_server.client().config_set("maxmemory", 0)
    one.changes.own_up()
    assert len(other.admin.entries("a", "", True)) == 2


def test_an_upload_counts_neither_weights_nor_what_it_has_counted(replica, bucket, monkeypatch):
    monkeypatch.setattr("warmstart_server.catalog.quota._TRUST_SECONDS", 0)
    fill(bucket, fleet.weights("a", 50), *(fleet.compiled("a", number) for number in range(1, 6)))
    catalog = replica(has_redis=False, quota=10**9)
    costs = [bucket.cost(catalog.check_room, "a", uuid.uuid4().hex, 6) for _ in range(2)]
    assert [cost["listed"] for cost in costs] == [15, 0]
    assert (
        refusal_of(catalog.check_room, "a", uuid.uuid4().hex, 10**9 - 50_000).reason
        == "LimitExceeded"
    )


@pytest.mark.parametrize("place", ["s3", "folder"])
def test_what_entries_share_is_stored_and_counted_once_and_goes_with_the_last(
    replica, bucket, tmp_path, place
):
    bucket = bucket if place == "s3" else Folder(tmp_path)
    catalog, large = replica(on=bucket, quota=250_000), bytes(100_000)

    def stored():
        return sum(one.size for one in bucket.list(layout.entries("a")))

    idle, entry = publish(catalog, 1, large), publish(catalog, 2, large)
    for number in range(4):
        entry = publish(catalog, 2, b"%d" % number, parent=entry)
    assert 200_000 < stored() < 220_000
    done = catalog.collect(replace(AT_ONCE, max_size=220_000))
    assert (done.kept_entries, done.kept_bytes // 10**5) == (2, 2)
    assert {one.id: one.size // 10**5 for one in catalog.admin.entries("a")} == {
        idle.id: 1,
        entry.id: 1,
    }
    assert list(contents_of(catalog, entry)) == [large, b"0", b"1", b"2", b"3"]
    catalog.admin.remove("a", entry.id)
    catalog.admin.remove("a", idle.id)
    assert stored() == 0


def test_removing_a_lender_leaves_just_what_is_borrowed(replica, bucket):
    catalog = replica()
    old = publish(catalog, 1, b"kept", b"dropped")
    new = replace(old, id=new_weights_id(), launch_key="f" * 64, parent=old.id, blobs=old.blobs[:1])
    catalog.commit(new, None)
    catalog.admin.remove("a", old.id)
    assert [one.size for one in bucket.list(layout.in_entry("a", old.id, "blobs/"))] == [4]
    assert list(contents_of(catalog, new)) == [b"kept"]
    bucket.put(
        layout.in_entry("a", new.id, layout.HOMES),
        io.BytesIO(json.dumps({"../b": [new.blobs[0].sha256]}).encode()),
    )
    assert (
        refusal_of(replica().store("a").blob_size, new.id, new.blobs[0].sha256).reason
        == "CorruptEntry"
    )
