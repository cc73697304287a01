import json

import pytest
import yaml

from support.paths import ROOT
from support.resources import resource
from warmstart_core.util.errors import CommandError
from warmstart_operator import job_cli
from warmstart_operator.manifests import jobs
from warmstart_operator.model.spec import Pool
from warmstart_operator.model.state import SavedState

STATEFUL_SET = """
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: chat, namespace: team}
spec:
  selector: {matchLabels: {app: chat}}
  volumeClaimTemplates: [{metadata: {name: models}, spec: {accessModes: [ReadWriteOnce]}}]
  template:
    metadata:
      labels: {app: chat, owner: ml}
      annotations:
    spec:
      affinity: {podAntiAffinity: {}}
      containers:
        - {name: proxy, image: envoy, startupProbe: {tcpSocket: {port: 8000}}}
        - name: main
          image: theirs
          command: [sh, -c, "vllm serve $MODEL # café"]
          env: [{name: A, value: "y"}, {name: B, value: "1e3"}]
          readinessProbe: {tcpSocket: {port: 8000}}
"""


@pytest.fixture
def printed(tmp_path, capsys):
    def run(text, *options, encoding="utf-8", newline="\n"):
        (tmp_path / "in.yaml").write_text(text, encoding, newline=newline)
        assert job_cli.main(["-f", str(tmp_path / "in.yaml"), *options]) == 0
        return capsys.readouterr().out

    return run


def test_the_job_runs_the_same_container_and_is_no_replica(printed):
    job = yaml.safe_load(text := printed(STATEFUL_SET, "--hook=argocd"))
    template = job["spec"]["template"]
    (main,), (_, proxy) = template["spec"]["containers"], template["spec"]["initContainers"]
    assert template["metadata"]["labels"] == {"owner": "ml", "warmstart.dev/inject": "prewarm"}
    assert (main["command"][2], "readinessProbe" in main) == ("vllm serve $MODEL # café", False)
    assert proxy == {"name": "proxy", "image": "envoy", "restartPolicy": "Always"}
    assert ("affinity" in template["spec"], job["spec"]["backoffLimit"]) == (False, 0)
    assert template["spec"]["volumes"][0].keys() == {"name", "ephemeral"}
    assert job["metadata"]["annotations"]["argocd.argoproj.io/hook"] == "PreSync"
    assert ('"y"' in text, '"1e3"' in text) == (True, True)


def test_its_name_changes_with_the_pod_since_a_job_cannot(printed):
    texts = (STATEFUL_SET, STATEFUL_SET, STATEFUL_SET.replace("theirs", "newer"))
    first, again, newer = (yaml.safe_load(printed(text))["metadata"]["name"] for text in texts)
    assert first == again != newer


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_job(printed, encoding):
    assert printed(STATEFUL_SET, encoding=encoding, newline="\r\n") == printed(STATEFUL_SET)


def test_a_resource_gets_a_job_for_each_pool(printed):
    text = (ROOT / "examples/mixed-gpu-pools.yaml").read_text()
    pods = [job["spec"]["template"]["spec"] for job in yaml.safe_load_all(printed(text))]
    pools = yaml.safe_load(text)["spec"]["prewarm"]["pools"]
    assert [pod["nodeSelector"] for pod in pods] == [pool["nodeSelector"] for pool in pools]
    assert pods[0]["containers"][0]["command"][:2] == ["vllm", "serve"]


def test_of_several_workloads_it_takes_the_labelled_ones(printed):
    labelled = STATEFUL_SET.replace("owner: ml", 'warmstart.dev/inject: "true"')
    assert printed(f"{STATEFUL_SET}---\nkind: Service\n---\n{labelled}") == printed(labelled)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "found no Deployment"),
        ("a: [", "cannot read"),
        (f"{STATEFUL_SET}---{STATEFUL_SET}", "none has the pod label"),
        (STATEFUL_SET.replace("vllm serve", "/start"), "--container: one of proxy, main"),
        (STATEFUL_SET.replace("$MODEL", "--nnodes 2"), "spans several nodes"),
        ("{kind: VllmDeployment, metadata: {name: a}, spec: {}}", "lacks 'model'"),
    ],
)
def test_what_it_cannot_use_is_named(printed, text, said):
    with pytest.raises(CommandError, match=said):
        printed(text)


def test_a_resources_job_has_the_weights_and_the_rules_that_the_operators_has(printed):
    given = resource(cache={"weights": True}, commonMetadata={"labels": {"team": "a"}})
    theirs = jobs.job(given, SavedState().turn_to(given), Pool("default"), "job")["spec"]
    ours = yaml.safe_load(printed(json.dumps(given.body | {"kind": "VllmDeployment"})))["spec"]
    for spec in (ours, theirs):
        (vllm,) = spec["template"]["spec"]["containers"]
        assert {"name": "WARMSTART_WEIGHTS", "value": "cache"} in vllm["env"]
        assert spec["podFailurePolicy"]["rules"][0]["action"] == "Ignore"
        assert spec["template"]["metadata"]["labels"]["team"] == "a"
