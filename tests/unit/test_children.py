import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmstart_operator import children, names
from warmstart_operator.resource import Resource, Settings
from warmstart_operator.validation import spec_problem

SETTINGS = Settings("http://cache:8470", "agent:1", "vllm:1")
POOL = {"name": "default"}


def resource(status=None, settings=SETTINGS, **spec):
    prewarm = {"policy": "BeforeRollout", "timeoutSeconds": 3600}
    defaults = {
        "model": "m",
        "replicas": 1,
        "gpus": 1,
        "prewarm": prewarm,
        "cache": {"mode": "ReadWrite"},
    }
    metadata = {"name": "qwen", "namespace": "team", "uid": "1"}
    return Resource({"metadata": metadata, "spec": defaults | spec, "status": status}, settings)


def pod(child):
    return child["spec"]["template"]["spec"]


def with_container(**fields):
    return {"spec": {"containers": [{"name": "vllm", **fields}]}}


def test_the_job_is_placed_and_started_as_the_serving_pods_are():
    given = resource(args=["--seed", "1"], template={"spec": {"nodeSelector": {"zone": "a"}}})
    job, serving = pod(children.job(given, POOL)), pod(children.deployment(given))
    for field in ("nodeSelector", "tolerations", "volumes", "initContainers", "securityContext"):
        assert job[field] == serving[field]
    (compiling,), (server,) = job["containers"], serving["containers"]
    assert compiling["resources"] == server["resources"] == {"limits": {"nvidia.com/gpu": "1"}}
    assert (compiling["command"][2], server["command"][2]) == ("prewarm", "run")
    assert compiling["command"][3:] + compiling["args"] == server["command"][3:] + server["args"]


def test_the_service_never_selects_a_jobs_pod():
    given = resource(template={"metadata": {"labels": {names.ROLE_LABEL: "serve"}}})
    selector = children.service(given)["spec"]["selector"].items()
    assert selector <= children.deployment(given)["spec"]["template"]["metadata"]["labels"].items()
    assert (
        not selector <= children.job(given, POOL)["spec"]["template"]["metadata"]["labels"].items()
    )


def test_a_sidecar_cannot_keep_the_job_from_ending():
    given = resource(template={"spec": {"containers": [{"name": "proxy", "image": "p"}]}})
    job = pod(children.job(given, POOL))
    assert [container["name"] for container in job["containers"]] == ["vllm"]
    assert job["initContainers"][-1] == {"name": "proxy", "image": "p", "restartPolicy": "Always"}


def test_the_template_merges_over_ours():
    home = {"name": "HOME", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    probe = {"tcpSocket": {"port": 1}}
    template = with_container(env=[home], readinessProbe=probe, resources={"limits": {"cpu": "4"}})
    (container,) = pod(children.deployment(resource(template=template)))["containers"]
    assert [item for item in container["env"] if item["name"] == "HOME"] == [home]
    assert "WARMSTART_CACHE" in [item["name"] for item in container["env"]]
    assert container["readinessProbe"] == probe | {"periodSeconds": 2, "timeoutSeconds": 5}
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1", "cpu": "4"}


def test_only_what_the_job_would_see_makes_a_new_one():
    def job_name(**spec):
        return children.job(resource(**spec), POOL)["metadata"]["name"]

    labelled = {
        "metadata": {"labels": {"team": "a"}},
        **with_container(livenessProbe={"periodSeconds": 1}),
    }
    assert job_name() == job_name(replicas=5, template=labelled, cache={"mode": "ReadOnly"})
    changed = [
        {},
        {"model": "n"},
        {"image": "i"},
        {"args": ["-O3"]},
        {"compilationConfig": {"mode": 0}},
    ]
    assert len({job_name(**spec) for spec in changed}) == len(changed)


def test_an_upgrade_changes_the_images_only_with_the_spec():
    status, upgraded = {"images": resource().images}, Settings("", "agent:2", "vllm:2")
    assert resource(status, upgraded, replicas=3).images["agent"] == "agent:1"
    assert resource(status, upgraded, model="n").images["agent"] == "agent:2"


def test_several_gpus_split_the_model_unless_the_arguments_do():
    def command(*args):
        return pod(children.deployment(resource(gpus=4, args=list(args))))["containers"][0][
            "command"
        ]

    assert command()[-1] == "--tensor-parallel-size=4"
    assert command("-pp", "4")[-1] == "m"


def test_a_dollar_in_the_model_stays_text():
    (container,) = pod(children.deployment(resource(model="/m/$(HOME)")))["containers"]
    assert container["command"][-1] == "/m/$$(HOME)"


@given(st.from_regex(r"[a-z0-9]([-a-z0-9.]{0,250}[a-z0-9])?", fullmatch=True))
def test_any_name_gives_legal_children(name):
    for child in (names.child_name(name), names.job_name(name, "p" * 63, {})):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", child)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"args": ["--port=1"]}, "may not have --port=1"),
        ({"args": ["-cc.mode=3"], "compilationConfig": {"mode": 0}}, "both give"),
        ({"template": {"spec": {"containers": ["vllm"]}}}, "spec.template"),
    ],
)
def test_what_the_schema_cannot_refuse_is_named(spec, said):
    assert spec_problem(resource()) is None
    assert said in spec_problem(resource(**spec))
