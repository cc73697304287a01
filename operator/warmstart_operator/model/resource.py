"""A VllmDeployment as the builders see it."""

from dataclasses import dataclass
from functools import cached_property

from warmstart_operator.model import names
from warmstart_operator.model.spec import Object, Spec


@dataclass(frozen=True)
class Settings:
    cache_url: str
    agent_image: str
    vllm_image: str
    ca_config_map: str | None = None  # in each resource's own namespace
    is_ipv6: bool = False  # pods' first addresses are
    prewarm_priority_class: str = ""
    prewarms_labelled: bool = False  # unless a workload's annotation says otherwise


@dataclass(frozen=True)
class Resource:
    body: Object
    settings: Settings

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def owner(self) -> str:
        """What its children and the operator's queues call it."""
        return self.name

    @property
    def kind(self) -> str:
        return str(self.body.get("kind", names.KIND))

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def child_name(self) -> str:
        return names.child_name(self.name)

    @cached_property
    def spec(self) -> Spec:
        return Spec.of(self.body["spec"])

    @property
    def status(self) -> Object:
        return dict(self.body.get("status") or {})

    @property
    def retry(self) -> str:
        return str(self.body["metadata"].get("annotations", {}).get(names.RETRY_ANNOTATION, ""))

    def selector(self, role: str) -> dict[str, str]:
        return {names.NAME_LABEL: self.child_name, names.ROLE_LABEL: role}

    @property
    def as_owner(self) -> Object:
        kind = {"apiVersion": f"{names.GROUP}/{names.VERSION}", "kind": self.kind}
        return kind | {"name": self.name, "uid": self.uid, "controller": True}

    def has_lost(self, child: Object) -> bool:
        """Whether it is our child, back from a backup with no owner or an old one."""
        metadata = child["metadata"]
        owners = {(one["kind"], one["name"]) for one in metadata.get("ownerReferences", ())}
        return (
            owners <= {(self.kind, self.name)}
            and metadata.get("labels", {}).get(names.MANAGED_BY_LABEL) == names.MANAGER
            and metadata.get("annotations", {}).get(names.OWNER_ANNOTATION) == self.owner
        )

    def has_outlived(self, child: Object) -> bool:
        """Whether it is a deleted namesake's, which Kubernetes has yet to collect."""
        metadata, own = child["metadata"], self.body["metadata"]
        is_older = metadata["creationTimestamp"] <= own["creationTimestamp"]
        return bool(metadata.get("ownerReferences")) and is_older and self.has_lost(child)

    def owns(self, child: Object) -> bool:
        return any(o["uid"] == self.uid for o in child["metadata"].get("ownerReferences", ()))
