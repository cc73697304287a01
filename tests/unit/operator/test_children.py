import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.resources import SETTINGS, resource, with_container
from warmstart_operator.manifests import children, jobs
from warmstart_operator.manifests.pod import GPU
from warmstart_operator.model import names
from warmstart_operator.model.spec import Pool
from warmstart_operator.model.state import SavedState


def job_of(given):
    return jobs.job(given, SavedState().turn_to(given), Pool("default"), "job")


def deployment(given):
    return children.deployment(given, children.serving_template(given, SavedState().turn_to(given)))


def pod(child):
    return child["spec"]["template"]["spec"]


def test_the_job_is_placed_and_started_as_the_serving_pods_are():
    given = resource(args=["--seed", "1"], template={"spec": {"nodeSelector": {"zone": "a"}}})
    job, serving = pod(job_of(given)), pod(deployment(given))
    for field in ("nodeSelector", "tolerations", "initContainers", "securityContext"):
        assert job[field] == serving[field]
    assert str(job["volumes"]).replace("dev/write", "dev/serve") == str(serving["volumes"])
    assert "dev/write" in str(job["volumes"])
    (compiling,), (server,) = job["containers"], serving["containers"]
    assert compiling["resources"] == server["resources"] == {"limits": {"nvidia.com/gpu": "1"}}
    assert (compiling["command"][2], server["command"][2]) == ("prewarm", "run")
    assert compiling["command"][3:] + compiling["args"] == server["command"][3:] + server["args"]


def test_the_service_never_selects_a_jobs_pod():
    given = resource(template={"metadata": {"labels": {names.ROLE_LABEL: "serve"}}})
    selector = children.service(given)["spec"]["selector"].items()
    assert selector <= deployment(given)["spec"]["template"]["metadata"]["labels"].items()
    assert not selector <= job_of(given)["spec"]["template"]["metadata"]["labels"].items()


def test_a_sidecar_cannot_keep_the_job_from_ending():
    given = resource(template={"spec": {"containers": [{"name": "proxy", "image": "p"}]}})
    job = pod(job_of(given))
    assert [container["name"] for container in job["containers"]] == ["vllm"]
    assert job["initContainers"][-1] == {"name": "proxy", "image": "p", "restartPolicy": "Always"}


def test_the_template_merges_over_ours():
    home = {"name": "HOME", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    probe = {"tcpSocket": {"port": 1}}
    template = with_container(env=[home], readinessProbe=probe, resources={"limits": {"cpu": "4"}})
    (container,) = pod(deployment(resource(template=template)))["containers"]
    assert [item for item in container["env"] if item["name"] == "HOME"] == [home]
    assert "WARMSTART_CACHE" in [item["name"] for item in container["env"]]
    assert container["readinessProbe"] == probe | {"periodSeconds": 1, "timeoutSeconds": 5}
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1", "cpu": "4"}


def test_the_patch_directives_remove_and_replace():
    template = with_container(env=[{"name": "USER", "$patch": "delete"}], livenessProbe=None)
    template["spec"]["securityContext"] = {"$patch": "replace", "runAsNonRoot": True}
    built = pod(deployment(resource(template=template)))
    assert built["securityContext"] == {"runAsNonRoot": True}
    assert "USER" not in [item["name"] for item in built["containers"][0]["env"]]
    assert "livenessProbe" not in built["containers"][0]


@pytest.mark.parametrize(
    ("pod_spec", "drain"), [({}, 50), ({"terminationGracePeriodSeconds": 600}, 590)]
)
def test_requests_may_finish_within_the_grace_period(pod_spec, drain):
    (container,) = pod(deployment(resource(template={"spec": pod_spec})))["containers"]
    assert {"name": "WARMSTART_DRAIN_TIMEOUT", "value": str(drain)} in container["env"]


def test_several_gpus_split_the_model_unless_the_arguments_do():
    def command(*args):
        return pod(deployment(resource(gpus=4, args=list(args))))["containers"][0]["command"]

    for others in ("", "--config=c.yaml", "--config-format hf", "--data-parallel-size-local 1"):
        assert command(*others.split())[-1] == "--tensor-parallel-size=4"
    for split in ("-pp 4", "--pipeline-parallel=4", "--tensor_par 2", "--config c.yaml"):
        assert command(*split.split())[-1] == "m"


def test_a_dollar_in_the_model_stays_text():
    (container,) = pod(deployment(resource(model="/m/$(HOME)")))["containers"]
    assert container["command"][-1] == "/m/$$(HOME)"


@given(st.from_regex(r"[a-z0-9]([-a-z0-9.]{0,250}[a-z0-9])?", fullmatch=True))
def test_any_name_gives_legal_children(name):
    for child in (names.child_name(name), names.job_name(name, "p" * 63, {})):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", child)


@pytest.mark.parametrize(
    ("spec", "own", "limits", "taint"),
    [
        ({"accelerator": {"resource": "amd.com/gpu"}}, {}, {"amd.com/gpu": "1"}, "amd.com/gpu"),
        ({}, {"limits": {"nvidia.com/mig-1g.10gb": 1}}, {"nvidia.com/mig-1g.10gb": 1}, GPU),
        ({}, {"limits": {"amd.com/gpu": 1}}, {"amd.com/gpu": 1}, "amd.com/gpu"),
        ({}, {"limits": {"rdma/ib": 1}}, {GPU: "1", "rdma/ib": 1}, GPU),
        ({}, {"claims": [{"name": "gpu"}]}, None, GPU),
        ({"accelerator": {"resource": GPU}}, {"claims": [{"name": "imex"}]}, {GPU: "1"}, GPU),
    ],
)
def test_a_pod_asks_for_its_accelerator_once(spec, own, limits, taint):
    built = pod(deployment(resource(template=with_container(resources=own), **spec)))
    assert built["containers"][0]["resources"].get("limits") == limits
    assert taint in [toleration["key"] for toleration in built["tolerations"]]


def test_in_an_ipv6_cluster_vllm_listens_there():
    def command(settings):
        return pod(deployment(resource(settings)))["containers"][0]["command"]

    assert command(replace(SETTINGS, is_ipv6=True)) == [*command(SETTINGS), "--host=::"]
