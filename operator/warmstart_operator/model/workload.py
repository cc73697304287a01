"""A labelled workload in the terms of a VllmDeployment, so that one mechanism keeps both warm."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from warmstart_core.util.digests import digest
from warmstart_core.util.errors import CommandError
from warmstart_operator.model import names, spec_digests
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object, Spec

WITH_TEMPLATE = ("Deployment", "StatefulSet")  # other kinds get a status and pins, and no prewarm

_MODEL = re.compile(r"(?:--model[= ]|\bserve )\s*[\"']?([^\s\"'-][^\s\"']*)")
_LONGEST_MODEL = 200


@dataclass(frozen=True)
class Workload(Resource):
    """Its `body` is the CachedWorkload."""

    template: Object  # as `comparable` gives it
    source: Object | None = None  # the Deployment or the StatefulSet

    @property
    def owner(self) -> str:
        return names.WORKLOAD_PREFIX + self.name

    @cached_property
    def spec(self) -> Spec:
        return spec_of(self.template, self.source["spec"].get("replicas", 1) if self.source else 1)

    @property
    def wants_prewarm(self) -> bool:
        asked = self.template["metadata"].get("annotations", {}).get(names.PREWARM_ANNOTATION)
        return bool(self.source) and (asked == "true" if asked else self.settings.prewarms_labelled)


def holder_for(namespace: str, owners: object, revision: str | None) -> str:
    """One for each revision of a workload."""
    return digest([namespace, owners, revision])[:32]


def vllm_container_in(containers: list[Object], name: str | None) -> Object:
    def mentions(word: str, *fields: str) -> list[Object]:
        return [c for c in containers if word in str([c.get(one) for one in fields]).lower()]

    guesses = (
        containers,
        mentions("/gpu", "resources"),
        mentions("vllm", "command", "args"),
        mentions("vllm", "image", "name"),
    )
    for fitting in [[one for one in containers if one["name"] == name]] if name else guesses:
        if len(fitting) == 1:
            return fitting[0]
    listed = ", ".join(one["name"] for one in containers)
    raise CommandError(f"name the container that runs vLLM with --container: one of {listed}")


def annotated_container(metadata: Object) -> str | None:
    listed = metadata.get("annotations", {}).get(names.CONTAINERS_ANNOTATION, "")
    return found[0] if len(found := listed.replace(",", " ").split()) == 1 else None


def comparable(template: Object) -> Object:
    """With vLLM's container first, and named as a VllmDeployment's is."""
    metadata, containers = template.get("metadata") or {}, template["spec"]["containers"]
    vllm = containers[0]
    with suppress(CommandError):
        vllm = vllm_container_in(containers, annotated_container(metadata))
    others = [one for one in containers if one is not vllm and one["name"] != names.CONTAINER]
    pod = template["spec"] | {"containers": [vllm | {"name": names.CONTAINER}, *others]}
    return {"metadata": metadata, "spec": pod}


def outline(template: Object) -> Object:
    """For an owner whose template we cannot read: what all of its pods would agree on."""
    vllm = comparable(template)["spec"]["containers"][0]
    kept = {field: vllm[field] for field in ("name", "image") if field in vllm}
    return {"metadata": {}, "spec": {"containers": [kept | {"args": ["serve", _model(vllm)]}]}}


def spec_of(template: Object, replicas: int) -> Spec:
    vllm = template["spec"]["containers"][0]
    written = {"model": _model(vllm), "image": vllm.get("image"), "replicas": replicas}
    return Spec.of(written | {"template": {"spec": template["spec"]}})


def launch_key_of(template: Object) -> str:
    return spec_digests.of_launch_key(spec_of(template, 0))


def _model(container: Object) -> str:
    """Only a label for people, so a guess will do."""
    words = [*container.get("command", ()), *container.get("args", ())]
    if found := _MODEL.search(" ".join(words)):
        return found[1][:_LONGEST_MODEL]
    is_first = "command" not in container and words and not words[0].startswith("-")
    return str(words[0])[:_LONGEST_MODEL] if is_first else "unknown"
