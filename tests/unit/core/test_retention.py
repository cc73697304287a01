"""Retention and the write order, on a folder whose every step a test can interrupt."""

import json
import os
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support.entries import empty_workspace, files_in, published, refusal_of
from warmstart_agent.key import LaunchKey
from warmstart_agent.transfer.restore import restore
from warmstart_core.admin import Policy
from warmstart_core.admin.admins import BucketAdmin
from warmstart_core.admin.pins import read_pins, write_pins
from warmstart_core.formats.manifest import Graph
from warmstart_core.store.bucket import write_small
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder, FolderStore
from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CacheError
from warmstart_server.security.signing import Keyring

HOLDER, DAY = "1" * 32, 86400
EVERYTHING = Policy(max_size=1)


@pytest.fixture(autouse=True, scope="module")
def _no_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warmstart_core.admin.retention._SETTLE_SECONDS", 0)
        patch.setattr("warmstart_agent.transfer.pack._SETTLE_SECONDS", 0)
        yield


class Cache(Folder):
    def __init__(self, folder):
        super().__init__(folder / "store")
        self.scratch, self.before_write = folder, lambda name: None
        self.store, self.admin = FolderStore(self, "default"), BucketAdmin(self)

    def put(self, name, content):
        self.before_write(name)
        super().put(name, content)

    def delete(self, *names):
        for name in names:
            self.before_write(name)
            super().delete(name)

    def publish(self, model, content=b"kernel"):
        return published(self.store, self.scratch, model=model, content=content)

    def pass_days(self, days):
        for path in self.root.rglob("*"):
            os.utime(path, (time.time(), path.stat().st_mtime - days * DAY))

    def pin(self, *holders):
        write_small(self, "v1/_pins/operator", json.dumps({"default": holders}).encode())

    def collect(self, policy, dry_run=False):
        return {one.id: one.why for one in self.admin.collect(policy, dry_run).removed}

    def just_before_unlinking(self, step):
        def once(name):
            if "/keys/" in name:
                self.before_write = lambda name: None
                step()

        self.before_write = once


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_the_least_recently_used_go_first_and_only_as_many_as_need_to(cache):
    entries = []
    for model in "abcd":
        entries.append(cache.publish(model, os.urandom(100_000)))
        cache.pass_days(1)
    cache.store.lookup(entries[0].launch_key)
    cache.pass_days(1)
    assert cache.collect(Policy(max_age=4.5 * DAY)) == {}
    wanted = {entries[1].id: "age", entries[2].id: "size"}
    for dry_run in (True, False):
        assert cache.collect(Policy(max_age=3.5 * DAY, max_size=250_000), dry_run) == wanted
    for entry, why in ((entries[1], "unused for too long"), (entries[2], "the cache was full")):
        said = str(refusal_of(cache.store.lookup, entry.launch_key))
        assert (f"entry {entry.id[:12]} expired at 20" in said, why in said) == (True, True)
    cache.pass_days(366)
    cache.collect(Policy())
    kept = {path.name for path in cache.root.glob("v1/default/*/*")}
    assert kept == {name for one in (entries[0], entries[3]) for name in (one.id, one.launch_key)}


def test_what_was_just_written_read_or_superseded_stays(cache):
    read = cache.publish("a")
    cache.pass_days(1)
    cache.store.lookup(read.launch_key)
    cache.publish("a")
    write_small(cache, f"v1/default/entries/{'2' * 32}/blobs/b", b"begun")
    assert cache.collect(EVERYTHING, dry_run=True) == cache.collect(EVERYTHING) == {}
    cache.pass_days(1)
    assert cache.collect(Policy()) == {read.id: "superseded", "2" * 32: "abandoned"}


def test_a_pinned_holders_entry_stays_until_the_pin_goes(cache):
    needed, other = cache.publish("a"), cache.publish("b")
    cache.store.claim(HOLDER, needed.launch_key)
    cache.store.claim("2" * 32, other.launch_key)
    cache.pin(HOLDER)
    cache.pass_days(999)
    assert (
        cache.collect(EVERYTHING, dry_run=True) == cache.collect(EVERYTHING) == {other.id: "size"}
    )
    write_small(cache, "v1/_pins/operator", b"[damaged")
    assert "pins" in str(refusal_of(cache.collect, EVERYTHING))
    cache.pin()
    assert cache.collect(EVERYTHING) == {needed.id: "size"}
    assert {one.name.split("/")[2] for one in cache.list("v1/default/")} == {"expired"}


def test_retention_in_one_namespace_leaves_the_others_alone(cache):
    ours, other = cache.publish("a"), FolderStore(cache, "default-too")
    theirs = published(other, cache.scratch, "default-too")
    cache.pass_days(1)
    assert [one.id for one in cache.admin.collect(EVERYTHING, False, "default").removed] == [
        ours.id
    ]
    assert other.lookup(theirs.launch_key) == theirs


def test_each_cluster_has_its_own_pins_and_takes_over_only_its_own_earlier_ones(cache):
    def pin(cluster, *holders):
        write_pins(cache, cluster, "operator", json.dumps({"default": holders}).encode())
        return {holder for _, holder in read_pins(cache)}

    earlier = json.dumps({"default": [HOLDER, "2" * 32]}).encode()
    write_small(cache, f"v1/_pins/{digest('operator')[:32]}", earlier)
    assert pin("west") == {HOLDER, "2" * 32}
    assert pin("east", HOLDER) == pin("west") == {HOLDER}
    assert pin("east") == set()


@pytest.mark.parametrize("rival", ["publisher", "reader", "pin"])
def test_a_key_is_given_back_to_whoever_came_as_it_was_taken(cache, rival):
    wanted = [old := cache.publish("a")]
    cache.store.claim(HOLDER, old.launch_key)
    cache.pass_days(1)
    steps = {
        "publisher": lambda: wanted.append(cache.publish("a")),
        "reader": lambda: cache.store.lookup(old.launch_key),
        "pin": lambda: cache.pin(HOLDER),
    }
    cache.just_before_unlinking(steps[rival])
    removed = cache.collect(EVERYTHING)
    assert wanted[-1].id not in removed
    assert cache.store.lookup(old.launch_key) == wanted[-1]


def test_a_signature_goes_with_its_entry(cache):
    for model in "ab":
        entry = cache.publish(model)
        graphs = [Graph("backbone", "model", 0, model * 64, "blob")]
        cache.store.commit(replace(entry, id=model * 32, graphs=graphs, blobs=[]))
    cache.pass_days(1)
    cache.store.find("b" * 64)
    cache.collect(EVERYTHING)
    assert [path.name for path in cache.root.glob("v1/default/graphs/*")] == ["b" * 64]


def test_a_use_that_is_noted_after_a_removal_does_not_bring_the_entry_back(cache):
    entry = cache.publish("a")
    cache.admin.remove("default", entry.id)
    cache.store.note_use(entry.id)
    assert cache.admin.entries(None) == []


def test_what_is_not_ours_in_the_folder_is_left_alone(cache):
    for name in ("notes.txt", "v2/default/entries/x", "v1/default/later/x"):
        write_small(cache, name, b"mine")
    cache.pass_days(999)
    cache.collect(EVERYTHING)
    assert len(list(cache.list(""))) == 3


STEPS = st.tuples(
    st.sampled_from(["publish", "publish", "remove", "collect", "wait"]),
    st.sampled_from("ab"),
    st.integers(0, 9),
)


WRITES_OF_A_PUBLISH = 4  # the blob, the signature, the manifest and the key


@given(st.lists(STEPS, max_size=8))
@example([("publish", "a", writes) for writes in (*range(WRITES_OF_A_PUBLISH + 1), 0, 1, 2, 3)])
def test_wherever_a_writer_dies_a_key_names_a_whole_entry_or_none(tmp_path_factory, steps):
    cache, keyring = Cache(tmp_path_factory.mktemp("order")), Keyring()
    keyring.load("k" * 32)
    cache.store, cache.admin = BucketStore(cache, "default", keyring), BucketAdmin(cache, keyring)
    present = set()  # published, and nothing has tried to remove it since
    for number, (what, model, writes) in enumerate(steps):
        allowed, key = list(range(writes)), LaunchKey({"model": model}).digest

        def die_in_time(name, allowed=allowed):
            if not allowed:
                raise OSError("killed")
            allowed.pop()

        cache.before_write = die_in_time
        if what == "remove":
            present.discard(model)
        elif what == "collect":
            present.clear()
        with suppress(CacheError):
            if what == "publish":
                cache.publish(model, model.encode())
                present.add(model)
            elif what == "remove":
                cache.admin.remove("default", cache.store.lookup(key).id)
            elif what == "collect":
                cache.collect(EVERYTHING)
            else:
                cache.pass_days(1)
        for model in "ab":
            workspace = empty_workspace(cache.scratch / f"{number}{model}")
            miss = restore(cache.store, LaunchKey({"model": model}).digest, workspace, 30).miss
            found = miss.reason if miss else files_in(workspace)
            whole = {"inductor/k.so": model.encode()}
            assert found == whole if model in present else found in ("NoEntry", whole)
        if what == "publish" and writes >= WRITES_OF_A_PUBLISH:
            assert restore(cache.store, key, empty_workspace(cache.scratch / str(number)), 30).entry


def test_a_pods_report_is_kept_for_the_grace_period_only(cache):
    name = f"v1/default/reports/{'a' * 36}"
    write_small(cache, name, b"{}")
    for is_kept in (True, False):
        cache.collect(Policy())
        assert (cache.root / name).exists() == is_kept
        cache.pass_days(1)


def test_a_superseded_entry_that_must_stay_a_while_evicts_no_other(cache):
    other = cache.publish("other", os.urandom(10_000))
    cache.pass_days(1)
    for _ in range(2):
        latest = cache.publish("model", os.urandom(10_000))
    assert cache.collect(Policy(max_size=other.size + latest.size + 5000)) == {}


def test_a_closed_key_outlives_retention_for_its_week_and_its_note_then_goes(cache):
    cache.store.quarantine_key(key := "a" * 64, "wrong")
    for days, reason in ((6.5, "Quarantined"), (2, "NoEntry")):
        cache.pass_days(days)
        cache.collect(EVERYTHING)
        assert refusal_of(cache.store.lookup, key).reason == reason


def test_an_entrys_manifest_is_deleted_before_its_blobs(cache):
    entry, deleted = cache.publish("model"), []
    cache.before_write = deleted.append
    cache.admin.collector.delete("default", entry.id)
    assert (deleted[0].endswith("/manifest.json"), len(deleted) > 1) == (True, True)
