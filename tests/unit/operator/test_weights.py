import json

import pytest

from support.resources import resource, with_container
from warmstart_core.formats.weights import of_commit
from warmstart_core.util.digests import digest
from warmstart_operator.manifests import children, jobs
from warmstart_operator.model import names
from warmstart_operator.model.job_result import PoolResult, State
from warmstart_operator.model.spec import Pool
from warmstart_operator.model.state import SavedState, Serving
from warmstart_operator.model.weights import Resolved, as_stored, concluded, moves

CACHE = {"mode": "ReadWrite", "weights": True}
MODEL = Resolved("a/b", "c" * 40, 10 << 30)
TOKEN = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}


def built(**spec):
    given = resource(cache=CACHE, **spec)
    revision = SavedState().turn_to(given)
    revision.weights = [MODEL]
    return given, revision


def vllm_of(template):
    return template["spec"]["containers"][0]


def test_the_job_and_the_pods_get_the_commit_and_the_disk():
    given, revision = built()
    prewarm = jobs.job(given, revision, Pool("default"), "job")["spec"]["template"]
    for vllm in map(vllm_of, (prewarm, children.serving_template(given, revision))):
        assert {"name": "WARMSTART_COMMITS", "value": f"a/b@{MODEL.commit}"} in vllm["env"]
        assert vllm["resources"]["requests"] == {"ephemeral-storage": "12288Mi"}


@pytest.mark.parametrize(
    "own",
    [
        {"resources": {"limits": {"ephemeral-storage": "1Gi"}}},
        {"env": [{"name": "WARMSTART_WEIGHTS_DIR", "value": "/volume"}]},
    ],
)
def test_a_template_that_has_its_own_room_is_asked_for_no_more(own):
    template = children.serving_template(*built(template=with_container(**own)))
    assert "requests" not in vllm_of(template)["resources"]


def test_the_job_that_copies_has_the_token_and_needs_no_gpu_node():
    template = with_container(env=[TOKEN], volumeMounts=[{"name": "data", "mountPath": "/data"}])
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    template["spec"] |= {"nodeSelector": {"gpu": "H100"}, "volumes": [claim]}
    copying = jobs.weights_job(*built(template=template), "job", None)["spec"]["template"]
    assert TOKEN in vllm_of(copying)["env"]
    assert vllm_of(copying)["command"][-4:] == ["--", "vllm", "serve", "m"]
    assert copying["metadata"]["labels"][names.ROLE_LABEL] == "weights"
    for word in ("H100", '"data"', '"nvidia.com/gpu": "1"', "vllm:1"):
        assert word not in json.dumps(copying)


def test_turning_it_on_makes_a_revision_and_leaving_it_off_does_not():
    state = SavedState()
    first = state.turn_to(resource())
    assert state.turn_to(resource(cache=CACHE | {"weights": False})) is first
    assert state.turn_to(resource(cache=CACHE)).inputs != first.inputs


@pytest.mark.parametrize(
    ("message", "models", "why"),
    [
        (json.dumps({"models": [vars(MODEL)], "problem": "no room"}), [MODEL], "no room"),
        (json.dumps({"models": [vars(MODEL) | {"commit": "$(X)"}], "problem": "odd"}), [], "odd"),
        ("Traceback\nMemoryError", [], "MemoryError"),
    ],
)
def test_a_failed_copy_holds_nothing_and_keeps_the_commits_that_it_found(message, models, why):
    ended = {"name": "vllm", "state": {"terminated": {"exitCode": 1, "message": message}}}
    failed = PoolResult("weights", "job", State.FAILED, "VllmFailed", "", "")
    result, found = concluded(failed, {"status": {"containerStatuses": [ended]}}, [])
    assert (result.state, result.message.endswith(why), found) == (State.COLD, True, models)
    assert concluded(failed, {}, [MODEL])[1] == [MODEL]


@pytest.mark.parametrize("is_an_earlier_releases", [False, True])
@pytest.mark.parametrize(
    ("change", "stays"),
    [
        ({"args": ["--max-model-len=8k"]}, True),
        ({"image": "vllm:2", "gpus": 2}, True),
        ({"revision": "main"}, True),
        ({"args": ["--tokenizer-revision=v2"]}, True),
        ({"revision": "v2"}, False),
        ({"args": ["--revision", "v2"]}, False),
        ({"args": ["-sc", '{"model": "a/draft", "revision": "v2"}']}, False),
        ({"model": "a/other"}, False),
        ({"retry": "1"}, False),
    ],
)
def test_only_another_model_or_revision_or_a_retry_moves_the_commit(
    change, stays, is_an_earlier_releases
):
    state, given = SavedState(), resource(cache=CACHE, model=MODEL.model)
    first = state.turn_to(given)
    first.weights, first.was_rolled_out = [MODEL], True
    state.serving = Serving("", children.serving_template(given, first))
    if is_an_earlier_releases:
        first.hub_revisions = ""
    for _ in range(2):
        found = state.turn_to(resource(**{"cache": CACHE, "model": MODEL.model} | change)).weights
        assert found == ([MODEL] if stays else [])


def test_going_back_to_a_spec_keeps_the_commit_of_a_later_retry():
    state, newer = SavedState(), Resolved(MODEL.model, "d" * 40, 1)
    for args, retry, models in (([], "", MODEL), (["-q=a"], "", MODEL), (["-q=a"], "1", newer)):
        revision = state.turn_to(resource(cache=CACHE, model=MODEL.model, args=args, retry=retry))
        revision.weights, revision.was_rolled_out = [models], True
    assert state.turn_to(resource(cache=CACHE, model=MODEL.model, retry="1")).weights == [newer]


def test_a_move_is_named():
    assert moves("a/b@111,a/draft@222", "a/b@333,a/draft@222,a/new@4") == [
        "a/b moves from commit 111 to 333"
    ]


def test_the_state_follows_what_the_cache_holds():
    warm = PoolResult("weights", "job", State.WARM, "Published", "", "")
    key = digest(of_commit(MODEL.model, MODEL.commit))
    assert as_stored(warm, [MODEL], {key: True}) == warm
    lost = as_stored(warm, [MODEL], {key: False})
    assert (lost.state, "no longer has a/b" in lost.message) == (State.COLD, True)
    assert as_stored(lost, [MODEL], {key: True}).state is State.WARM
