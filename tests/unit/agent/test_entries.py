"""Packing, storing and restoring."""

import io
import json
import random
import tarfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devkit.fuzz import fuzz
from support.entries import KEY, draft_of, empty_workspace, files_in, refusal_of, workspace_with
from warmstart_agent.engine.answers import Answers
from warmstart_agent.transfer.pack import UNUSED_VARIANTS, pack
from warmstart_agent.transfer.restore import mix_in, restore
from warmstart_agent.workspace.artifacts import Artifact, Identity
from warmstart_agent.workspace.journal import GraphDone
from warmstart_core.formats import archive
from warmstart_core.formats.manifest import Blob, Manifest
from warmstart_core.store.entries import BucketStore
from warmstart_core.store.folder import Folder
from warmstart_core.util.errors import CacheError, Reason
from warmstart_core.util.files import CHUNK

pytestmark = pytest.mark.usefixtures("quick_packing")

FILES = {"inductor/ab/kernel.so": b"\x7fELF", "vllm/modelinfos/llama.json": b"{}"}


@pytest.fixture
def store(tmp_path):
    return BucketStore(Folder(tmp_path / "store"), "default")


@pytest.fixture
def restored(store, tmp_path):
    def restore_it():
        workspace = empty_workspace(tmp_path / "new")
        return restore(store, KEY.digest, workspace, 30).miss, files_in(workspace)

    return restore_it


def test_what_is_private_or_temporary_is_left_out(store, restored, tmp_path):
    left_out = ["inductor/locks/a", "inductor/a.tmp", "vllm/gpu_p2p_access_cache.json"]
    draft_of(tmp_path / "old", FILES | dict.fromkeys(left_out, b"x")).publish(store, 30)
    assert restored() == (None, FILES)


def test_links_within_a_cache_are_carried_and_what_cannot_be_is_named(
    store, restored, tmp_path, capsys
):
    deep = "quack/" + "d/" * archive.MAX_DEPTH
    files = {"triton/real/k": b"k", f"{deep[:-2]}last": b"fits", f"{deep}k": b"too deep"}
    workspace = workspace_with(tmp_path / "old", files | {"humming/k": b"k"})
    (tmp_path / "secret").write_text("s3cr3t")
    links = {"triton/file": "real/k", "triton/folder": "real", "triton/real/loop": "."}
    for name, target in (links | {"humming/out": tmp_path / "secret"}).items():
        (workspace.root / name).symlink_to(target)
    pack(workspace, KEY, "default", Answers()).publish(store, 30)
    del files[f"{deep}k"]
    copies = dict.fromkeys(("triton/file", "triton/folder/k", "humming/k"), b"k")
    assert restored() == (None, files | copies)
    said = capsys.readouterr().err
    assert f"leaves out humming/out, as it is a link to {tmp_path}/secret" in said
    assert ("more than 32 folders deep" in said, "a folder above it" in said) == (True, True)


def test_tritons_absolute_paths_follow_the_move(store, restored, tmp_path):
    group = json.dumps({"child_paths": {"k.cubin": "/gone/triton/AB/k.cubin"}}).encode()
    draft_of(tmp_path / "old", {"triton/AB/__grp__k.json": group}).publish(store, 30)
    moved = json.loads(restored()[1]["triton/AB/__grp__k.json"])
    assert moved["child_paths"] == {"k.cubin": str(tmp_path / "new/caches/triton/AB/k.cubin")}


@pytest.mark.parametrize(
    "damage",
    [
        lambda blob: blob.unlink(),
        lambda blob: blob.write_bytes(blob.read_bytes()[:-9]),
        # In gzip's time stamp, which only our digest covers.
        lambda blob: blob.write_bytes((data := blob.read_bytes())[:4] + b"\1" + data[5:]),
    ],
    ids=["missing", "truncated", "one-bit"],
)
def test_one_damaged_blob_restores_nothing(store, restored, tmp_path, damage):
    draft = draft_of(tmp_path / "old", FILES)
    draft.publish(store, 30)
    damage(next((tmp_path / "store").rglob(draft.manifest.blobs[-1].sha256)))
    miss, files = restored()
    assert (miss.reason, files) == ("CorruptEntry", {})


def test_kernels_for_another_cpu_are_refused(store, restored, tmp_path):
    draft = draft_of(tmp_path / "old", {"inductor/ab/k.main.cpp": b""})
    assert draft.manifest.cpu
    replace(draft, manifest=replace(draft.manifest, cpu="another")).publish(store, 30)
    miss, files = restored()
    assert ("built for another CPU" in str(miss), files) == (True, {})
    late = empty_workspace(tmp_path / "late")
    assert "another CPU" in str(refusal_of(mix_in, store, store.lookup(KEY.digest), late, 30))


def test_a_blob_that_is_a_sound_archive_of_other_files_is_refused(store, restored, tmp_path):
    draft, other = (draft_of(tmp_path / text, {"triton/k": text.encode()}) for text in "ab")
    draft.publish(store, 30)
    (blob,), (swapped,) = draft.manifest.blobs, other.manifest.blobs
    next((tmp_path / "store").rglob(blob.sha256)).write_bytes(
        (other.blob_dir / swapped.sha256).read_bytes()
    )
    miss, files = restored()
    assert (miss and miss.reason, files) == ("CorruptEntry", {})


def test_an_entry_copied_under_another_key_is_refused(store, tmp_path):
    draft_of(tmp_path / "old", FILES).publish(store, 30)
    keys = tmp_path / "store/v1/default/keys"
    (keys / KEY.digest).rename(keys / ("f" * 64))
    with pytest.raises(CacheError, match="another namespace or launch key"):
        store.lookup("f" * 64)


def test_a_few_unused_variants_of_a_graph_are_kept(tmp_path):
    workspace, identity = workspace_with(tmp_path / "old", {}), Identity("backbone", "model", 0)
    variants = [Artifact.new(workspace.graphs, identity) for _ in range(UNUSED_VARIANTS + 3)]
    for artifact in variants:
        artifact.seal({"tag": "backbone", "prefix": "model", "rank": 0})
    workspace.journal.record(GraphDone(1, "", "", 0, Reason.RESTORED, "", variants[0].name, 0))
    kept = {graph.blob for graph in pack(workspace, KEY, "default", Answers()).manifest.graphs}
    assert kept == {artifact.name for artifact in [variants[0], *variants[-UNUSED_VARIANTS:]]}


def test_a_file_that_is_still_being_written_is_not_packed_half_done(
    store, restored, tmp_path, monkeypatch
):
    workspace = workspace_with(tmp_path / "old", {"inductor/k.so": b"half"})
    rests = [b" and the rest"]

    def compiler_goes_on(_):
        while rests:
            with (workspace.root / "inductor/k.so").open("ab") as file:
                file.write(rests.pop())

    monkeypatch.setattr("time.sleep", compiler_goes_on)
    pack(workspace, KEY, "default", Answers()).publish(store, 30)
    assert restored()[1] == {"inductor/k.so": b"half and the rest"}


names = st.text(st.characters(exclude_characters="/\0", codec="utf-8"), min_size=1, max_size=40)


@given(
    st.dictionaries(
        names.filter(lambda name: name.strip(".")), st.binary(max_size=2000), max_size=5
    )
)
def test_any_files_survive_packing(tmp_path_factory, files):
    folder = tmp_path_factory.mktemp("any")
    blob = archive.pack("k", "k", workspace_with(folder / "a", files).root, files, folder)
    workspace = empty_workspace(folder / "b")
    with (folder / blob.sha256).open("rb") as packed:
        archive.unpack(blob, packed, workspace.root)
    assert files_in(workspace) == files


@pytest.mark.parametrize(
    ("name", "kind", "size"),
    [
        ("../out", tarfile.REGTYPE, 1),
        ("{tmp}/out", tarfile.REGTYPE, 1),
        ("link", tarfile.SYMTYPE, 0),
        ("big", tarfile.REGTYPE, 11),
    ],
)
def test_unpacking_stays_inside_its_folder_and_size(tmp_path, name, kind, size):
    member = tarfile.TarInfo(name.format(tmp=tmp_path))
    member.type, member.size, member.linkname = kind, size, "/"
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.addfile(member, io.BytesIO(bytes(size)))
    packed.seek(0)
    with pytest.raises(CacheError):
        archive.unpack(Blob("k", "k", "", 0, 10), packed, tmp_path / "in")
    assert list(tmp_path.iterdir()) == []


def unpack_members(folder, *members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, headers in members:
            member = tarfile.TarInfo(name)
            member.pax_headers = headers
            tar.addfile(member)
    packed.seek(0)
    return refusal_of(archive.unpack, Blob("k", "k", "", 0, 10), packed, folder)


@pytest.mark.parametrize(
    "members",
    [
        [("a", {"comment": "x" * 100_000})],
        [("a", {"size": "-512"})],
        [("a", {"GNU.sparse.map": "0,0", "GNU.sparse.size": "5"})],
        [("a/" * 40 + "a", {})],
        [("n" * 300, {})],
        [("a", {}), ("a", {})],
        [("a", {}), ("a/b/c", {})],
    ],
    ids=["long-header", "negative", "sparse", "deep", "long-name", "twice", "through-a-file"],
)
def test_a_crafted_archive_is_a_corrupt_entry(tmp_path, members):
    assert unpack_members(tmp_path, *members).reason == "CorruptEntry"


def test_files_come_back_whole_across_the_pieces_that_are_inflated(tmp_path):
    sizes = [0, CHUNK - 1536, 1, 3 * CHUNK + 7, 512]
    files = {f"{n}/{'x' * 200}": random.Random(n).randbytes(size) for n, size in enumerate(sizes)}
    blob = archive.pack("k", "k", workspace_with(tmp_path / "a", files).root, files, tmp_path)
    packed, workspace = (tmp_path / blob.sha256).read_bytes(), empty_workspace(tmp_path / "b")
    assert archive.unpack(blob, io.BytesIO(packed), None) == files.keys()
    archive.unpack(blob, io.BytesIO(packed), workspace.root)
    assert files_in(workspace) == files
    for root in (None, tmp_path / "c"):
        assert "cut short" in str(
            refusal_of(archive.unpack, blob, io.BytesIO(packed[:CHUNK]), root)
        )


def test_too_many_files_are_refused_on_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILES", 2)
    assert "limit of 2 files" in str(unpack_members(tmp_path, *((name, {}) for name in "abc")))
    files = {f"inductor/{name}": b"" for name in "abc"}
    assert refusal_of(draft_of, tmp_path / "old", files).reason == "LimitExceeded"


def test_the_fuzzer_finds_nothing_in_a_short_run(tmp_path):
    assert fuzz(seed=0, cases=600, scratch=tmp_path).keys() >= {"read", "CorruptEntry"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 2}, "NewerFormat"),
        ({"format": "1"}, "CorruptEntry"),
        ({"id": "../../x"}, "CorruptEntry"),
        (
            {
                "blobs": [
                    {
                        "kind": "graphs",
                        "name": "..",
                        "sha256": "a" * 64,
                        "size": 1,
                        "unpacked_size": 1,
                    }
                ]
            },
            "CorruptEntry",
        ),
        ({"blobs": [None] * 10_001}, "LimitExceeded"),
        ({"blobs": [None]}, "CorruptEntry"),
        ({"checks": None}, "CorruptEntry"),
    ],
)
def test_a_bad_manifest_is_refused_with_a_reason(tmp_path, change, reason):
    document = json.loads(draft_of(tmp_path / "old", FILES).manifest.encode())
    assert (
        Manifest.decode(json.dumps(document | {"a_later_field": 1}).encode()).id == document["id"]
    )
    with pytest.raises(CacheError) as refusal:
        Manifest.decode(json.dumps(document | change).encode())
    assert refusal.value.reason == reason
