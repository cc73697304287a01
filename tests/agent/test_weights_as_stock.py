"""With cached weights, a start loads what stock vLLM would, and is never worse off."""

import hashlib
import json
import shutil
import threading
import time

import pytest

from devkit.hub import Hub
from devkit.local import free_port, wait_for
from support.weights import (
    MODEL,
    SHARDS,
    digests,
    push,
    repository,
    serve,
    shards_read,
    write_shard,
)
from warmstart_agent.weights.folders import ModelFolder
from warmstart_agent.weights.selection import INDEX

READ_ONLY = {"WARMSTART_CACHE_MODE": "ReadOnly"}


def kept_bytes(agent):
    return sum(one.stat().st_size for one in agent.folder.glob("home/warmstart/work/*/weights/*"))


def test_each_command_gets_its_own_choice_of_a_commits_files(agent, hub, files):
    (files / INDEX).unlink()
    write_shard(files / "model_previous.safetensors", 1000, 5)
    hub.publish(MODEL, files)
    without = ["--ignore-patterns", "model_previous*"]
    agent.ask("weights", "push", "--", "vllm", "serve", MODEL, *without)
    assert "lacks model_previous" in serve(agent, **READ_ONLY)["message"]
    hub.sent.clear()
    push(agent)
    assert hub.sent.keys() == {"model_previous.safetensors"}
    serve(agent)
    assert len(shards_read(agent.log)) == 3
    serve(agent, *without)
    assert shards_read(agent.log) == digests(files)


def test_a_slow_hub_still_decides_and_a_silent_one_does_not(agent, hub, files):
    push(agent)
    commit = hub.publish(MODEL, newer := repository(agent.folder / "newer", last_seed=3))
    push(agent, f"--revision={commit}")
    hub.before = lambda *_: time.sleep(1)
    assert (serve(agent)["commit"], shards_read(agent.log)) == (commit, digests(newer))
    hub.before = lambda *_: time.sleep(20)
    silent = serve(agent)
    assert (silent["commit"], silent["note"]) == (hub.commit, "the hub did not answer in 3 s")


def test_another_hubs_namesake_is_not_loaded(agent, hub):
    push(agent)
    with Hub() as other:
        assert "404" in serve(agent, HF_ENDPOINT=other.url, **READ_ONLY)["message"]
        other.publish(MODEL, repository(agent.folder / "other", last_seed=3))
        assert "does not have commit" in serve(agent, HF_ENDPOINT=other.url, **READ_ONLY)["message"]


def test_a_push_takes_the_repositories_that_a_model_names_and_says_what_is_left(agent, hub, files):
    config = {"auto_map": {"AutoConfig": "team/code--a.B"}, "audio_model_id": "team/ear"}
    (files / "config.json").write_text(json.dumps(config))
    hub.publish(MODEL, files)
    hub.publish("team/code", repository(agent.folder / "code"))
    said = push(agent, f"--summary={agent.folder}/summary")
    assert "still needs the hub for team/ear" in said
    summary = json.loads((agent.folder / "summary").read_text())
    sizes = {one["model"]: one["bytes"] for one in summary["models"]}
    assert (sizes["team/code"] < 1000 < sizes[MODEL], "team/ear" in summary["needs_hub_for"]) == (
        True,
        True,
    )


@pytest.mark.parametrize("place", ["HF_HUB_CACHE", "--download-dir"])
def test_a_volume_that_has_the_commit_is_read_in_place(agent, hub, files, place):
    push(agent)
    shutil.copytree(files, agent.folder / f"volume/models--team--model/snapshots/{hub.commit}")
    flags = [f"{place}={agent.folder}/volume"] * place.startswith("-")
    variables = {} if flags else {place: f"{agent.folder}/volume"}
    assert serve(agent, *flags, **variables)["bytes_from"].keys() == {"disk"}
    assert (shards_read(agent.log), kept_bytes(agent) < 10_000) == (digests(files), True)


def test_the_default_directory_holds_one_commit_and_none_after_a_fallback(agent, hub, files):
    push(agent)
    serve(agent)
    one = kept_bytes(agent)
    hub.publish(MODEL, repository(agent.folder / "newer", last_seed=3))
    push(agent)
    serve(agent)
    assert kept_bytes(agent) == one > 1e6
    serve(agent, WARMSTART_CACHE=f"http://127.0.0.1:{free_port()}")
    assert kept_bytes(agent) < 10_000


def test_but_it_keeps_what_a_running_start_uses(agent, hub, files):
    push(agent)
    other = agent.replica("other")
    other.variables = agent.variables | {"WARMSTART_REPORT": str(other.report_file)}
    with agent.serving(model=MODEL):
        one = kept_bytes(agent)
        serve(other, WARMSTART_NAMESPACE="empty", **READ_ONLY)
        assert kept_bytes(agent) == one


def test_stock_vllm_gets_the_room_back(agent, hub):
    push(agent)
    agent.befall("exit", "exit")
    with agent.serving(model=MODEL):
        assert (agent.report["reason"], kept_bytes(agent) < 10_000) == ("HookedStartFailed", True)


def test_a_failure_is_known_though_its_words_cannot_be_written(tmp_path):
    (folder := ModelFolder.of(tmp_path, MODEL)).begin()
    (folder.path / "failure").symlink_to(tmp_path / "no/room")
    folder.end("the disk is full")
    assert folder.failure == f"the weights of {MODEL} did not come"


def test_a_push_that_was_killed_goes_on_from_its_last_chunk(agent, hub, files):
    is_open = threading.Event()
    hub.before = lambda _, __, span: (span.startswith("bytes=168") and is_open.wait(60)) and None
    agent.launch, agent.program = lambda _: ["warmstart", "weights", "push", MODEL], []
    with agent.running() as first:
        notes = lambda: [json.loads(p.read_text()) for p in agent.store.rglob("progress")]  # noqa: E731
        wait_for("all but one chunk", lambda: [len(one) for one in notes()] == [6], 30)
        first.kill()
    is_open.set()
    for lease in agent.store.rglob("leases/*"):  # it would run out in a minute
        lease.unlink()
    hub.sent.clear()
    assert "an earlier push left 17.0 MB" in push(agent)
    assert sum(hub.sent.values()) < 500_000
    assert agent.ask("cache", "verify").returncode == 0


def test_a_false_note_of_progress_cannot_put_other_bytes_in_a_file(agent, hub, files):
    hub.before = lambda _, path, __: (404, {}) if path.endswith(SHARDS[1]) else None
    assert agent.ask("weights", "push", MODEL).returncode == 10
    (note,) = agent.store.rglob("progress")
    evil = hashlib.sha256(b"[]").hexdigest()
    (note.parent / "blobs" / evil).write_bytes(b"[]")
    spans = json.loads(note.read_text())
    note.write_text(json.dumps(spans | {span: evil for span in spans if span.endswith(" 0 2")}))
    hub.before = lambda *_: None
    assert "config.json does not have the digest" in push(agent)
    assert evil not in str(agent.manifests)


def test_a_file_costs_one_call_to_the_resolver_and_a_limit_is_waited_for(agent, hub):
    until = time.monotonic() + 3

    def limit(_, path, __):
        is_limited = path.endswith(SHARDS[0]) and time.monotonic() < until
        return (429, {"RateLimit": '"resolvers";r=0;t=3'}) if is_limited else None

    hub.before = limit
    assert "waiting 3 s for its limit" in push(agent, WARMSTART_TRANSFER_TIMEOUT="0.5")
    assert sum(path.endswith(SHARDS[1]) for path in hub.requests) == 1


def test_a_push_mends_a_damaged_entry(agent, hub):
    push(agent)
    chunk = max(agent.store.rglob("blobs/*"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(bytes(chunk.stat().st_size))
    assert "mended" in push(agent)
    assert agent.ask("cache", "verify").returncode == 0


def test_too_many_files_are_refused_before_the_copy(agent, hub, files):
    for number in range(10_050):
        (files / f"{number}.txt").write_text(str(number))
    hub.page = 5000
    hub.publish(MODEL, files)
    done = agent.ask("weights", "push", MODEL)
    assert (done.returncode, "an entry holds 10000" in done.stderr) == (10, True)
    assert not list(agent.store.rglob("blobs/*"))


def test_an_entry_that_is_removed_during_a_fetch_leaves_nothing(agent, hub, files):
    push(agent)
    (entry,) = (one["id"] for one in agent.manifests if one["files"])
    max(agent.store.rglob("blobs/*"), key=lambda path: path.stat().st_size).unlink()
    hub.before = lambda _, path, __: ("/cdn/" in path and agent.ask("cache", "rm", entry)) and None
    serve(agent, until="were not published")
    assert shards_read(agent.log) == digests(files)
    assert not [path for path in agent.store.glob(f"v1/*/entries/{entry}/**/*") if path.is_file()]
