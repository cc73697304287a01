"""Which entries a launch key takes and gives."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import replace

import pytest

from support.entries import KEY, refusal_of
from warmstart_core.formats.manifest import Manifest, Origin
from warmstart_core.store.address import open_store
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.store.verdicts import CLOSED_SECONDS, QUARANTINE_SECONDS
from warmstart_core.util.errors import CacheError

VERIFIED, OTHER_KEY = ["restored", "served"], "f" * 64


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path), "default")


def entry(source=None, **fields):
    name = uuid.uuid4().hex
    empty = Manifest(name, "default", KEY.digest, {}, "", [], [], ["served"], {}, "")
    origins = source.origins if source else [Origin(name, KEY.digest)]
    return replace(empty, origins=origins, **fields)


def add(store, *source, **fields):
    store.commit(made := entry(*source, **fields))
    return made


def test_a_verdict_reaches_descendants_under_any_key_whenever_they_are_published(store):
    first = add(store)
    add(store, first, parent=first.id)
    add(store, first, launch_key=OTHER_KEY)
    store.quarantine(first.id, "bad")
    for key in (KEY.digest, OTHER_KEY):
        assert refusal_of(store.lookup, key).reason == "Quarantined"
    assert refusal_of(store.commit, entry(first, checks=VERIFIED)).reason == "Quarantined"
    assert add(store) == store.lookup(KEY.digest)


def test_a_second_bad_compile_closes_the_key_and_a_second_verdict_on_the_first_does_not(store):
    first = add(store)
    for bad in (first, add(store, first)):
        store.quarantine(bad.id, "bad")
    store.quarantine(add(store).id, "bad again")
    assert "until a prewarm passes" in str(refusal_of(store.commit, entry()))
    verified = add(store, checks=VERIFIED)
    assert add(store, verified, parent=verified.id) == store.lookup(KEY.digest)


def test_a_closed_key_still_gives_its_verified_entry_and_takes_no_new_graphs(store):
    verified = add(store, checks=VERIFIED)
    store.quarantine_key(KEY.digest, "a variant answers otherwise")
    assert store.lookup(KEY.digest) == verified
    variant = entry(verified, parent=verified.id, has_verified_part=True)
    assert refusal_of(store.commit, variant).reason == "Quarantined"


@pytest.mark.parametrize("protection", [{"checks": VERIFIED}, {"has_verified_part": True}])
def test_only_a_prewarm_or_a_repair_replaces_what_is_verified(store, protection):
    verified = add(store, **protection)
    assert refusal_of(store.commit, entry()).reason == "Untrusted"
    assert store.lookup(KEY.digest) == verified
    again = add(store, checks=VERIFIED)
    assert add(store, repairs=again.id) == store.lookup(KEY.digest)


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_verdict_runs_out(store, monkeypatch, is_closed):
    bad, now = add(store), time.time()
    store.quarantine_key(KEY.digest, "bad") if is_closed else store.quarantine(bad.id, "bad")
    seconds = CLOSED_SECONDS if is_closed else QUARANTINE_SECONDS
    monkeypatch.setattr(time, "time", lambda: now + seconds - 60)
    assert refusal_of(store.lookup, KEY.digest).reason == "Quarantined"
    monkeypatch.setattr(time, "time", lambda: now + seconds + 60)
    assert store.lookup(KEY.digest) == bad


def test_a_lease_has_one_holder_until_it_is_given_back_or_runs_out(store, monkeypatch):
    assert [store.lease(KEY.digest, name, 60) for name in "aba"] == [True, False, True]
    assert [store.lease(KEY.digest, name, 0) for name in "ba"] == [False, True]
    assert store.lease(KEY.digest, "b", 60)
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert store.lease(KEY.digest, "a", 60)


class Interrupted(Folder):
    """Runs another writer's whole step just before this one's nth write."""

    def __init__(self, root, count, step):
        super().__init__(root)
        self.count, self.step = count, step

    def put(self, name, content):
        self.count -= 1
        if self.count == -1:
            self.step()
        super().put(name, content)


@pytest.mark.parametrize("count", range(3))
@pytest.mark.parametrize("slow", ["pod", "prewarm", "addition"])
def test_in_no_order_of_writes_does_a_pods_entry_hide_a_prewarms(store, tmp_path, slow, count):
    older = add(store, checks=VERIFIED) if slow == "addition" else None
    verified, other = entry(checks=VERIFIED), entry(older, parent=older.id if older else "")
    first, second = (verified, other) if slow == "prewarm" else (other, verified)

    def rival():
        with suppress(CacheError):
            store.commit(second)

    bucket = Interrupted(tmp_path, count, rival)
    BucketStore(bucket, "default").commit(first)
    if bucket.count >= 0:
        rival()
    assert store.lookup(KEY.digest) == verified


def test_verdicts_that_are_given_at_once_all_count(store, tmp_path):
    bad = add(store)
    bucket = Interrupted(tmp_path, 0, lambda: store.quarantine_key(KEY.digest, "wrong output"))
    BucketStore(bucket, "default").quarantine(bad.id, "crashed")
    assert "wrong output" in str(refusal_of(store.commit, entry()))
    add(store, checks=VERIFIED)
    assert "crashed" in str(refusal_of(store.commit, entry(bad)))


def test_a_verdict_that_cannot_be_read_closes_its_key(store, tmp_path):
    store.quarantine(add(store, launch_key=OTHER_KEY).id, "bad")
    (verdict,) = tmp_path.glob("v1/default/verdicts/*")
    verdict.write_text("{")
    assert "unreadable" in str(refusal_of(store.commit, entry(launch_key=OTHER_KEY)))


def test_while_a_key_is_closed_its_blamed_entry_stays_hidden(store, monkeypatch):
    store.quarantine(add(store, checks=VERIFIED).id, "bad")
    store.quarantine_key(KEY.digest, "wrong")
    later = time.time() + 2 * QUARANTINE_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal_of(store.lookup, KEY.digest).reason == "Quarantined"


def test_a_prewarm_opens_a_key_and_keeps_a_verdict_that_was_stored_with_its_closing(
    store, tmp_path
):
    bad = add(store)
    both = {"until": time.time() + 60, "origins": [bad.id], "is_closed": True}
    (tmp_path / "v1/default/verdicts").mkdir()
    (tmp_path / "v1/default/verdicts" / KEY.digest).write_text(json.dumps(both))
    verified = add(store, checks=VERIFIED)
    add(store, verified, parent=verified.id, has_verified_part=True)
    assert refusal_of(store.commit, entry(bad, checks=VERIFIED)).reason == "Quarantined"


def test_a_group_is_on_the_first_rung_until_it_says_otherwise(store):
    found = [store.rung(OTHER_KEY)]
    for rung in (2, 0):
        store.set_rung(OTHER_KEY, rung)
        found.append(store.rung(OTHER_KEY))
    assert found == [0, 2, 0]
