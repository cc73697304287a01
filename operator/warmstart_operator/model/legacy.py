"""What earlier releases left out of `status.memo`, or wrote otherwise."""

from warmstart_operator.model import spec_digests
from warmstart_operator.model.pod_status import holder_of, vllm_container
from warmstart_operator.model.spec import Object


def hub_revisions(serving_template: Object, holder: str) -> str:
    """Of a revision that does not name them, if its pods are the ones that serve."""
    if holder_of(serving_template) != holder:
        return ""
    vllm = vllm_container(serving_template["spec"])
    return spec_digests.of_hub_revisions([*vllm["command"], *vllm.get("args", ())])
