import pytest
import yaml

from devkit.kube import CHART
from devkit.local import CheckError, run
from support.needs import need_programs
from support.paths import ROOT
from warmstart_agent import __version__


def render(*values):
    need_programs("helm")
    flags = [f"--set={value}" for value in values]
    text = run("helm", "template", "warmstart", CHART, "--kube-version=1.34.0", *flags)
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text)}


def test_with_no_values_the_store_is_a_volume():
    assert ("PersistentVolumeClaim", "warmstart-cache") in render()


def test_with_a_bucket_there_is_no_volume_and_credentials_come_from_secrets():
    objects = render("cache.s3.bucket=b", "cache.s3.existingSecret=aws", "cache.replicas=2")
    (container,) = objects["Deployment", "warmstart-cache"]["spec"]["template"]["spec"][
        "containers"
    ]
    assert "--store=s3://b/" in container["args"]
    assert container["envFrom"] == [{"secretRef": {"name": "aws"}}]
    assert {kind for kind, _ in objects} & {"PersistentVolumeClaim", "Secret"} == set()


def test_several_replicas_on_a_volume_are_refused():
    with pytest.raises(CheckError, match=r"needs cache\.s3\.bucket"):
        render("cache.replicas=2")


def test_the_chart_has_the_packages_version_and_the_repositorys_crd():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
    crd = "crds/vllmdeployments.yaml"
    assert (CHART / crd).read_text() == (ROOT / crd).read_text(), f"cp {crd} {CHART / 'crds'}"
