"""Weights from a folder cache. tests/services has a bucket, and tests/serving real vLLM."""

import json
import os
import shutil

import pytest

from devkit.local import wait_for
from support.weights import (
    FROM_THE_CACHE,
    MODEL,
    SHARDS,
    digests,
    push,
    repository,
    serve,
    shards_read,
)
from warmstart_agent.weights.chunking import CHUNK_BYTES
from warmstart_agent.weights.selection import INDEX


def last_chunk(agent):
    (entry,) = (one for one in agent.manifests if one["files"])
    (shard,) = (one for one in entry["files"] if one["name"] == SHARDS[1])
    return agent.store / f"v1/default/entries/{entry['id']}/blobs/{shard['chunks'][-1]}"


def test_the_hub_is_read_once_and_a_pod_then_needs_nothing_of_it(agent, hub, files):
    assert f"at commit {hub.commit[:12]}" in push(agent)
    assert "is there already" in push(agent)
    kept = [path for path in files.iterdir() if path.is_file() and path.stat().st_size]
    looked_at = dict.fromkeys(SHARDS, 8) | {INDEX: (files / INDEX).stat().st_size}
    assert hub.sent == {p.name: p.stat().st_size + looked_at.get(p.name, 0) for p in kept}
    hub.status, asked = 429, len(hub.requests)
    total = sum(path.stat().st_size for path in kept)
    first = serve(agent)
    assert (first["commit"], first["bytes_from"]) == (hub.commit, {"cache": total})
    assert shards_read(agent.log) == digests(files)
    assert serve(agent)["bytes_from"] == {"disk": total}
    assert hub.requests[asked:] == [f"/api/models/{MODEL}/revision/main"] * 2
    assert f"taking the cached commit {hub.commit[:12]}" in agent.log


def test_a_new_commit_sends_only_what_changed_and_pods_follow_it_unless_pinned(agent, hub, files):
    push(agent)
    newer = repository(agent.folder / "newer", last_seed=3)
    commit = hub.publish(MODEL, newer)
    stale = serve(agent, WARMSTART_CACHE_MODE="ReadOnly")
    assert stale["message"] == f"the cache does not have commit {commit[:12]}"
    serve(agent, f"--revision={hub.commit}")
    hub.sent.clear()
    push(agent)
    assert hub.sent.keys() == {SHARDS[1], INDEX}
    weights = serve(agent)
    assert (weights["commit"], shards_read(agent.log)) == (commit, digests(newer))
    assert weights["bytes_from"]["cache"] == (newer / SHARDS[1]).stat().st_size
    agent.take_starts()
    hub.requests.clear()
    assert serve(agent, WARMSTART_COMMITS=f"{MODEL}@{hub.commit}")["commit"] == hub.commit
    assert hub.requests == []
    assert shards_read(agent.log) == digests(files)
    assert agent.take_starts()[0][-1] == f"--revision={hub.commit}"


def test_a_prewarm_fills_the_cache_first_and_a_run_once_it_serves(agent, hub, files):
    with agent.running(name="prewarm", model=MODEL) as prewarm:
        assert prewarm.wait(60) == 0, agent.log
    assert shards_read(agent.log) == digests(files)
    assert "from the hub" not in agent.log

    shutil.rmtree(agent.store)
    snapshot = agent.folder / f"home/huggingface/hub/models--team--model/snapshots/{hub.commit}"
    shutil.copytree(files, snapshot)  # as vLLM would have downloaded it
    hub.sent.clear()
    assert "the cache does not have" in serve(agent, WARMSTART_CACHE_MODE="ReadOnly")["message"]
    assert not agent.manifests
    with agent.serving(model=MODEL):
        wait_for("both entries", lambda: sum(bool(m["commit"]) for m in agent.manifests) == 2, 30)
    assert f"stand-in: {MODEL} from the hub" in agent.log
    assert not hub.sent


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(b"x" * 1000)])
def test_a_missing_or_damaged_chunk_comes_from_the_hub_and_is_mended(agent, hub, files, harm):
    push(agent)
    chunk = last_chunk(agent)
    sound = chunk.read_bytes()
    harm(chunk)
    hub.publish(MODEL, repository(agent.folder / "newer", last_seed=3))
    assert serve(agent, f"--revision={hub.commit}", until="mended")["bytes_from"]["hub"] == len(
        sound
    )
    assert (shards_read(agent.log), chunk.read_bytes()) == (digests(files), sound)


def test_with_both_failing_the_error_names_both_and_no_stub_is_loaded(agent, hub, files):
    push(agent)
    last_chunk(agent).write_bytes(b"x" * last_chunk(agent).stat().st_size)
    hub.status = 503
    report = agent.serve(model=MODEL, until="bypass")
    assert "the cache has a damaged copy; and the hub at" in agent.log
    assert "answered 503" in agent.log
    assert list(shards_read(agent.log)) == SHARDS[:1]
    assert (report["reason"], len(agent.take_starts())) == ("HookedStartFailed", 2)


def test_what_is_on_the_disk_is_verified_again(agent, hub, files):
    push(agent)
    serve(agent, WARMSTART_WEIGHTS_DIR=str(volume := agent.folder / "volume"))
    with max(volume.iterdir(), key=lambda path: path.stat().st_size).open("r+b") as shard:
        shard.seek(1 << 20)
        shard.write(b"rot")
    assert serve(agent, WARMSTART_WEIGHTS_DIR=str(volume))["bytes_from"]["cache"] == CHUNK_BYTES
    assert shards_read(agent.log) == digests(files)


def test_pods_that_share_a_volume_fetch_each_chunk_once(agent, hub, files):
    push(agent)
    other, volume = agent.replica("other"), {"WARMSTART_WEIGHTS_DIR": str(agent.folder / "volume")}
    with (
        other.running(model=MODEL, **volume, **FROM_THE_CACHE, HF_ENDPOINT=hub.url),
        agent.serving(model=MODEL, **volume),
    ):
        other.wait_for("ready in")
    first, second = (one.report["weights"][0]["bytes_from"] for one in (agent, other))
    assert first.get("cache", 0) + second.get("cache", 0) == sum(first.values())
    assert shards_read(agent.log) == shards_read(other.log) == digests(files)


def test_too_little_disk_is_said_before_the_download(agent, hub):
    push(agent)
    (path,) = (p for p in agent.store.rglob("manifest.json") if json.loads(p.read_text())["files"])
    entry = json.loads(path.read_text())
    max(entry["blobs"], key=lambda blob: blob["size"])["size"] = 1 << 55
    path.write_text(json.dumps(entry))
    message = serve(agent, WARMSTART_WEIGHTS_DIR=str(volume := agent.folder / "volume"))["message"]
    assert message.startswith(f"cannot keep them in {volume}: it needs 36028797")
    assert not list(volume.iterdir())
    assert f"stand-in: {MODEL} from the hub" in agent.log


def test_a_file_that_is_not_the_hubs_is_never_published(agent, hub, files):
    (files / "config.json").write_text("[]")
    done = agent.ask("weights", "push", MODEL)
    assert done.returncode == 10
    assert "config.json does not have the digest" in done.stderr
    assert not agent.manifests


def test_the_token_goes_to_the_hub_alone(agent, hub):
    hub.token = "hf_s3cr3t"
    refused = agent.ask("weights", "push", MODEL)
    assert "answered 401 Access to the model is restricted." in refused.stderr
    assert "s3cr3t" not in agent.ask("weights", "push", MODEL, HF_TOKEN="hf_\ns3cr3t").stderr
    (saved := agent.folder / "token").write_bytes(b"\xef\xbb\xbfhf_s3cr3t\r\n")
    push(agent, HF_TOKEN_PATH=str(saved))
    assert any(request.startswith("/cdn/") for request in hub.requests)
    assert hub.tokens_at_the_cdn == []


def test_with_the_hub_down_a_push_fails_at_once_and_says_what_the_cache_keeps(agent, hub):
    push(agent)
    hub.status, summary = 503, agent.folder / "summary"
    done = agent.ask("weights", "push", f"--summary={summary}", "--", "vllm", "serve", MODEL)
    assert (done.returncode, "trying again" in done.stderr) == (10, False)
    (model,) = json.loads(summary.read_text())["models"]
    assert (model["commit"], model["bytes"] > CHUNK_BYTES) == (hub.commit, True)


@pytest.mark.parametrize("words", [[], ["/a/path"], ["a b"], [MODEL, "--", "vllm", "serve", "m"]])
def test_a_push_of_what_is_no_hub_model_is_a_usage_error(agent, words):
    done = agent.ask("weights", "push", *words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_weights_are_listed_checked_and_carried_to_another_cache(agent, hub, files):
    push(agent)
    listing = agent.ask("cache", "ls").stdout
    assert f"weights of commit {hub.commit[:12]}" in listing
    assert f"main is commit {hub.commit[:12]}" in listing
    assert SHARDS[1] in agent.ask("cache", "show", last_chunk(agent).parents[1].name).stdout
    assert "none damaged" in agent.ask("cache", "verify").stdout
    agent.ask("cache", "export", exported := agent.folder / "all.tar")
    shutil.rmtree(agent.store)
    agent.ask("cache", "import", exported, "--to-namespace=far")
    serve(agent, WARMSTART_NAMESPACE="far", HF_HUB_OFFLINE="1")
    assert shards_read(agent.log) == digests(files)
    assert agent.report["differences"] == []  # weights are no launch's nearest entry
