import re

import pytest
import yaml

from devkit.cluster.kube import CHART
from devkit.local import CheckError
from support.chart import render
from support.paths import ROOT
from support.resources import resource
from warmstart_agent import __version__
from warmstart_core.flags import duration
from warmstart_operator.job_cli import CHARTS_IMAGE
from warmstart_operator.manifests.children import serving_template
from warmstart_operator.model.state import SavedState


def test_with_no_values_the_store_is_a_volume():
    assert ("PersistentVolumeClaim", "warmstart-cache") in render()


def test_with_a_bucket_there_is_no_volume_and_credentials_come_from_secrets():
    objects = render("cache.s3.bucket=b", "cache.s3.existingSecret=aws", "cache.replicas=2")
    (container,) = objects["Deployment", "warmstart-cache"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert "--store=s3://b/" in container["args"]
    assert container["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert {kind for kind, _ in objects} & {"PersistentVolumeClaim"} == set()
    assert not objects["Secret", "warmstart-cache"].keys() & {"data", "stringData"}


def test_several_replicas_on_a_volume_are_refused():
    with pytest.raises(CheckError, match=r"needs cache\.s3\.bucket"):
        render("cache.replicas=2")


def test_it_renders_the_same_twice_whatever_the_cluster_has():
    assert render() == render()
    rendering = (one for one in (CHART / "templates").iterdir() if one.stem != "storage-check")
    templates = "".join(path.read_text() for path in rendering)
    assert not re.search(r"\{\{[^}]*\b(lookup|rand\w+|gen\w+|uuidv4|now)\b", templates)


def test_for_named_namespaces_the_operator_has_no_cluster_role_for_workloads():
    def reach(*values):
        roles = (item for (kind, _), item in render(*values).items() if kind.endswith("Role"))
        return [
            role["metadata"].get("namespace")
            for role in roles
            if any("jobs" in rule["resources"] for rule in role["rules"])
        ]

    assert (reach(), reach("watchNamespaces={a}")) == ([None], ["a"])


@pytest.mark.parametrize(
    "value", ["cache.s3.bukcet=b", "cache.replicas=two", "watchNamespaces={A}"]
)
def test_a_bad_value_is_refused_by_its_name(value):
    with pytest.raises(CheckError, match=f"(?s)schema.*{value.partition('=')[0].split('.')[-1]}"):
        render(value)


@pytest.mark.parametrize("age", ["7776000", '"7776000"', "90d"])
def test_an_age_is_seconds_or_has_a_unit(tmp_path, age):
    (tmp_path / "values.yaml").write_text(f"cache: {{retention: {{maxAge: {age}}}}}")
    cache = render(file=tmp_path / "values.yaml")["Deployment", "warmstart-cache"]
    (given,) = re.findall(r"--max-age=([^']+)", str(cache))
    assert duration(given) == 90 * 86400


def test_the_chart_has_the_packages_version_and_the_repositorys_crd():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    for crd in (path.relative_to(ROOT) for path in ROOT.glob("crds/*")):
        assert (CHART / crd).read_text() == (ROOT / crd).read_text(), f"cp {crd} {CHART / 'crds'}"


def test_the_aws_example_gives_the_service_an_identity_and_no_keys():
    objects = render(file=ROOT / "examples/aws-s3-values.yaml")
    account = objects["ServiceAccount", "warmstart-cache"]["metadata"]
    pod = objects["Deployment", "warmstart-cache"]["spec"]["template"]["spec"]
    assert "eks.amazonaws.com/role-arn" in account["annotations"]
    assert (pod["serviceAccountName"], pod["containers"][0].get("envFrom")) == (
        account["name"],
        None,
    )


@pytest.mark.parametrize(
    ("value", "flag"),
    [
        ("cache.retention.namespaceQuota=5Gi", "--namespace-quota=5Gi"),
        ("cache.retention.namespaceQuota=0", "--namespace-quota=0"),
        ("cache.sharedNamespaces={ci,base}", "--shared-namespaces=ci,base"),
    ],
)
def test_a_value_reaches_the_service(value, flag):
    assert flag in str(render(value)["Deployment", "warmstart-cache"])
    assert flag.partition("=")[0] not in str(render())


def test_the_webhook_sees_only_labelled_pods_where_the_operator_works_and_can_be_left_out():
    def webhooks(*values):
        found = [one for (kind, _), one in render(*values).items() if kind.startswith("Mutating")]
        return [hook for one in found for hook in one["webhooks"]]

    hooks = webhooks("watchNamespaces={a}")
    assert len({hook["clientConfig"]["service"]["name"] for hook in hooks}) == 3
    for hook in hooks:
        assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["a"]
        assert hook["objectSelector"]["matchExpressions"][0]["values"] == ["true", "prewarm"]
        assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 2)
    assert webhooks("injection.enabled=false") == []


def test_warmstart_job_assumes_the_charts_image():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["vllmImage"] == CHARTS_IMAGE


@pytest.mark.parametrize(
    ("values", "replicas"),
    [((), 1), (("cache.s3.bucket=b",), 2), (("cache.s3.bucket=b", "cache.replicas=0"), 0)],
)
def test_with_a_bucket_there_are_two_replicas_and_a_budget(values, replicas):
    objects = render(*values)
    assert objects["Deployment", "warmstart-cache"]["spec"]["replicas"] == replicas
    assert (("PodDisruptionBudget", "warmstart-cache") in objects) == (replicas > 1)


@pytest.mark.parametrize(("tls", "name"), [("true", "https"), ("false", "http")])
def test_a_mesh_is_told_the_caches_real_protocol(tls, name):
    port = render(f"cache.tls.enabled={tls}")["Service", "warmstart-cache"]["spec"]["ports"][0]
    assert (port["name"], port["appProtocol"]) == (name, name)


def test_openshift_chooses_the_group():
    assert "fsGroup'" in str(render())
    assert "fsGroup'" not in str(render(apis=["security.openshift.io/v1"]))
    assert "fsGroup'" not in str(render("podSecurityContext.fsGroup=null"))


def test_the_monitor_for_vllm_selects_the_serving_pods_port():
    monitor = render("monitoring.vllmMonitor.enabled=true")["PodMonitor", "warmstart-vllm"]["spec"]
    template = serving_template(given := resource(), SavedState().turn_to(given))
    assert monitor["selector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    (port,) = template["spec"]["containers"][0]["ports"]
    assert monitor["podMetricsEndpoints"] == [{"port": port["name"]}]
