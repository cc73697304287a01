"""Several accounts that use one folder, with no service."""

import os
import pickle
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from support.entries import KEY
from warmstart_agent.workspace import claim_workspace
from warmstart_agent.workspace.borrowing import borrow
from warmstart_agent.workspace.kinds import INDUCTOR
from warmstart_core.formats.manifest import Manifest
from warmstart_core.store.address import open_store
from warmstart_core.util.errors import CacheError

GROUP, ALICE, BOB = 4000, 4001, 4002
EMPTY = Manifest("", "default", KEY.digest, {}, "", [], [], [], {}, "")


@pytest.fixture
def folder():
    if os.geteuid():
        pytest.skip("becoming two users needs root")
    with tempfile.TemporaryDirectory() as name:  # pytest's own is closed to other users
        os.chown(name, 0, GROUP)
        yield Path(name)


def as_user(user, step, umask=0o022):
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setgroups([GROUP])
            os.setgid(user)
            os.setuid(user)
            os.umask(umask)
            os.write(writing, pickle.dumps(step()))
        except CacheError as error:
            os.write(writing, pickle.dumps(str(error.reason)))
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    with open(reading, "rb") as answer:
        return pickle.load(answer)


def publish(user, cache, umask=0o022):
    entry = replace(EMPTY, id=uuid.uuid4().hex)
    assert as_user(user, lambda: open_store(str(cache), "default").commit(entry), umask) is None
    return entry.id


def look_up(user, cache):
    return as_user(user, lambda: open_store(str(cache), "default").lookup(KEY.digest).id)


@pytest.mark.parametrize("below", ["", "new/cache", "made by hand"])
@pytest.mark.parametrize(("mode", "umask"), [(0o2775, 0o022), (0o2770, 0o027)])
def test_a_group_shares_entries_and_notes_every_use(folder, mode, umask, below):
    folder.chmod(mode)
    cache = folder / below
    if below == "made by hand":
        as_user(ALICE, cache.mkdir, umask)
    first = publish(ALICE, cache, umask)
    assert look_up(BOB, cache) == first
    assert (cache / f"v1/default/entries/{first}/used").exists()
    assert publish(BOB, cache, umask) == look_up(ALICE, cache)


@pytest.mark.parametrize("umask", [0o022, 0o000])
def test_where_all_may_write_each_account_has_only_its_own_entries(folder, umask):
    folder.chmod(0o1777)
    hers = publish(ALICE, folder, umask)
    assert look_up(BOB, folder) == "NoEntry"
    his = publish(BOB, folder, umask)
    assert (look_up(ALICE, folder), look_up(BOB, folder)) == (hers, his)
    os.chown(folder / f"v1/default/entries/{hers}/manifest.json", BOB, BOB)
    assert look_up(ALICE, folder) == "Untrusted"


def test_so_it_is_in_a_folder_that_a_stranger_has_made_there(folder):
    folder.chmod(0o1777)
    hers = publish(ALICE, folder / "cache")
    assert look_up(ALICE, folder / "cache") == hers != look_up(BOB, folder / "cache")


def test_a_start_takes_neither_a_strangers_work_directory_nor_kernels(folder, monkeypatch):
    folder.chmod(0o1777)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("LOGNAME", "bob")
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)

    def lie_in_wait():
        (folder / "warmstart-0").mkdir()
        (folder / "torchinductor_bob/ab").mkdir(parents=True)
        (folder / "torchinductor_bob/ab/kernel.so").touch()

    def start():
        with claim_workspace(folder) as workspace:
            workspace.reset()
            borrow(workspace, [INDUCTOR])
            return workspace.slot.name, list(workspace.root.rglob("*.so"))

    as_user(ALICE, lie_in_wait, umask=0)
    assert as_user(BOB, start) == ("warmstart-1", [])
