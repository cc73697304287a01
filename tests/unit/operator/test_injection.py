import copy

import pytest

from support.resources import SETTINGS
from warmstart_operator.manifests.injection import NotInjectedError, injection
from warmstart_operator.model.pod_status import holder_of


def pod_of(*containers, label="true", annotations=None, **spec):
    metadata = {"labels": {"warmstart.dev/inject": label}, "annotations": annotations}
    listed = [{"name": "vllm", "image": "theirs"} | one for one in containers or [{}]]
    return {"metadata": metadata, "spec": {"containers": listed, **spec}}


def injected(pod):
    pod = copy.deepcopy(pod)
    for step in injection(pod, "team", SETTINGS, "agent"):
        *above, last = step["path"].split("/")[1:]
        owner = pod
        for name in above:
            owner = owner[int(name) if name.isdecimal() else name]
        owner.append(step["value"]) if last == "-" else owner.update({last: step["value"]})
    return pod


def paths(container):
    return [mount["mountPath"] for mount in container.get("volumeMounts", ())]


def test_it_adds_only_variables_and_volumes_that_cannot_hold_the_pod_up():
    mine = [{"name": "WARMSTART_REPORT", "value": "/r"}]
    spec = injected(pod_of({"args": ["--model=m"], "env": mine}))["spec"]
    (container,) = spec["containers"]
    assert (spec.keys(), container.keys() - {"env", "volumeMounts"}) == (
        {"containers", "volumes"},
        {"name", "image", "args"},
    )
    assert [
        one for one in container["env"] if one["name"] in ("PYTHONPATH", "WARMSTART_REPORT")
    ] == mine
    assert spec["volumes"][0]["configMap"] == {"name": "agent", "optional": True}
    assert "/usr/lib/python312.zip" in paths(container)


def test_we_come_first_on_the_pods_python_path_even_after_a_later_webhook():
    pod = injected(pod_of({"env": [{"name": "PYTHONPATH", "value": "/app"}]}))
    (container,) = pod["spec"]["containers"]
    ours, theirs = container["env"][0]["value"].split(":")
    assert (ours in paths(container), theirs, injected(pod)) == (True, "/app", pod)
    container["env"][0]["value"] = f"/otel:{ours}:/app"
    assert injected(pod)["spec"]["containers"][0]["env"][0]["value"].startswith(f"{ours}:/otel:")


def test_the_pythons_of_vllms_and_rays_images_need_no_annotation():
    def places(*command):
        return paths(injected(pod_of({"command": list(command)}))["spec"]["containers"][0])

    in_venv = "/opt/venv/lib/python3.12/site-packages/sitecustomize"
    assert {in_venv, "/home/ray/anaconda3/lib/python311.zip"} <= set(places("/opt/venv/bin/vllm"))
    assert in_venv not in places("sh", "-c", "uv venv /opt/venv && exec vllm serve m")


def test_a_copy_of_an_injected_pod_and_an_unlabelled_one_are_left_alone():
    once, other = injected(pod_of()), pod_of(label="false")
    assert (injected(once), injected(other)) == (once, other)


def test_nothing_is_mounted_inside_a_volume_of_the_users():
    pod = pod_of({"volumeMounts": [{"name": "tools", "mountPath": "/usr/local/"}]})
    found = paths(injected(pod)["spec"]["containers"][0])
    assert [path for path in found if path.startswith("/usr/local")] == ["/usr/local/"]


def test_annotations_choose_the_containers_and_name_another_python():
    notes = {"warmstart.dev/containers": "vllm", "warmstart.dev/python-prefix": "/opt/conda/"}
    vllm, proxy = injected(pod_of({}, {"name": "proxy"}, annotations=notes))["spec"]["containers"]
    assert ("/opt/conda/lib/python311.zip" in paths(vllm), paths(proxy)) == (True, [])


def test_a_read_only_pod_gets_a_token_that_cannot_write():
    pod = pod_of({"env": [{"name": "WARMSTART_CACHE_MODE", "value": "ReadOnly"}]})
    assert "warmstart.dev/read" in str(injected(pod))
    assert "warmstart.dev/serve" in str(injected(pod_of()))
    assert "warmstart.dev/write" in str(injected(pod_of(label="prewarm")))


def test_the_pods_of_one_revision_of_a_workload_have_one_holder():
    def holder(owner, **labels):
        pod = pod_of()
        pod["metadata"]["ownerReferences"] = [{"uid": owner}]
        pod["metadata"]["labels"] |= labels
        return holder_of(injected(pod))

    assert holder("a") == holder("a", other="label") != ""
    assert len({holder("a"), holder("b"), holder("a", **{"controller-revision-hash": "2"})}) == 3


@pytest.mark.parametrize(
    "pod",
    [
        pod_of({"volumeMounts": [{"name": "mine", "mountPath": "/warmstart"}]}),
        pod_of(volumes=[{"name": "warmstart-identity"}]),
        pod_of(annotations={"warmstart.dev/containers": "typo"}),
        *(
            pod_of(annotations={"warmstart.dev/python-prefix": prefix})
            for prefix in ("opt", "/opt/../usr", "/a:b", "/proc/1", "/warmstart-identity", "/")
        ),
    ],
)
def test_a_pod_that_the_patch_would_break_goes_without(pod):
    with pytest.raises(NotInjectedError):
        injected(pod)
