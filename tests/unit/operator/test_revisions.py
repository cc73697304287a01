import json
from dataclasses import replace

from support.resources import SETTINGS, resource, with_container
from warmstart_operator.model import spec_digests
from warmstart_operator.model.job_result import PoolResult, State
from warmstart_operator.model.state import Memo, Serving

UPGRADED = replace(SETTINGS, agent_image="agent:2", vllm_image="vllm:2")


def rolled_out(memo, given, state=State.WARM):
    revision = memo.turn_to(given)
    revision.pools = [PoolResult("default", "job", state, "", "", "")]
    revision.was_rolled_out = True
    return revision


def test_only_what_can_affect_compilation_makes_a_new_revision():
    def of(**spec):
        return spec_digests.of_compilation(resource(**spec).spec)

    harmless = with_container(livenessProbe={"periodSeconds": 1}, ports=[{"containerPort": 1}])
    harmless["spec"]["affinity"] = {"podAntiAffinity": {"any": "thing"}}
    harmless["metadata"] = {"labels": {"team": "a"}}
    assert of() == of(replicas=5, template=harmless, cache={"mode": "ReadOnly"}, args=[])
    changed = [
        {},
        {"model": "n"},
        {"revision": "r"},
        {"image": "i"},
        {"gpus": 0},
        {"args": ["-O3"]},
        {"compilationConfig": {"mode": 0}},
        {"template": with_container(env=[{"name": "VLLM_A", "value": "1"}])},
        {"template": {"spec": {"nodeSelector": {"gpu": "b"}}}},
    ]
    assert len({of(**spec) for spec in changed}) == len(changed)


def test_the_digests_that_a_stored_memo_holds_never_change():
    """A release that changed one would start every Job again, and restart every pod."""
    spec = resource(args=["-O3"], template=with_container(env=[{"name": "A"}])).spec
    found = (
        spec_digests.of_compilation(spec),
        spec_digests.of_job(spec),
        spec_digests.of_serving_pods(spec, {}, ""),
    )
    assert found == ("9c5809a3ac1327be", "3317a94ae177c306", "40f1faece3532a25")


def test_an_upgrade_changes_the_images_only_with_what_is_compiled_or_a_retry():
    def agent_after_upgrade(**change):
        memo = Memo()
        rolled_out(memo, resource())
        return memo.turn_to(resource(UPGRADED, **change)).images["agent"]

    assert agent_after_upgrade(replicas=3, template={"metadata": {"labels": {}}}) == "agent:1"
    assert agent_after_upgrade(model="n") == agent_after_upgrade(retry="1") == "agent:2"


def test_going_back_finds_a_recent_revision_with_its_images_and_results():
    memo = Memo()
    first = rolled_out(memo, resource())
    for held in "abcd":
        memo.turn_to(resource(UPGRADED, retry=held, model=held))
    assert memo.turn_to(resource(UPGRADED, retry="d")) == first
    for model in "abcd":
        rolled_out(memo, resource(retry="d", model=model))
    assert memo.turn_to(resource(retry="d")).pools == []


def test_a_memo_survives_storage_and_a_later_releases_fields():
    memo = Memo(serving=Serving("i", {"spec": {}}))
    rolled_out(memo, resource())
    stored = json.loads(memo.encode())
    stored["revisions"][0]["later"] = stored["revisions"][0]["pools"][0]["later"] = 1
    assert Memo.of({"status": {"memo": json.dumps(stored)}}) == memo
    assert Memo.of({"status": {"memo": "["}}) == Memo.of({}) == Memo()
