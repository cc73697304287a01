from warmstart_operator.kube.child_index import JOB_UID_LABEL, indexed


def child(kind, labels=None, **status):
    metadata = {"namespace": "team", "name": "c", "annotations": {"warmstart.dev/owner": "qwen"}}
    return {"kind": kind, "metadata": metadata | {"labels": labels or {}}, "status": status}


def test_jobs_their_pods_and_troubled_pods_are_indexed_and_a_pod_that_recovers_is_dropped():
    unplaced = [{"type": "PodScheduled", "status": "False", "message": "no GPU"}]
    children = [child("Job"), child("Pod", {JOB_UID_LABEL: "7"}), child("Pod", conditions=unplaced)]
    assert list(map(indexed, children)) == [
        {(("team", "qwen"), group): "c"} for group in ("jobs", "7", "troubled")
    ]
    assert indexed(child("Pod")) == {}
