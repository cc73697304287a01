"""A VllmDeployment's spec, read once. Its defaults are the CRD's, and stand nowhere else."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from warmstart_core.flags import duration

Object = dict[str, Any]  # of Kubernetes, or a part of one that we only pass on


@dataclass(frozen=True)
class Pool:
    name: str
    placement: Object = field(default_factory=dict)  # fields of a pod's spec


@dataclass(frozen=True)
class Prewarm:
    is_on: bool
    timeout_seconds: int
    scheduling_seconds: int
    holds_for_capacity: bool
    retries: int
    template: Object
    pools: list[Pool]


@dataclass(frozen=True)
class Spec:
    model: str
    revision: str | None
    image: str | None
    replicas: int
    gpus: int
    accelerator: str | None
    args: list[str]
    compilation_config: Object
    template: Object
    strategy: Object
    budget: Object
    common_labels: dict[str, str]
    common_annotations: dict[str, str]
    is_paused: bool
    cache_mode: str
    caches_weights: bool
    prewarm: Prewarm
    written: Object  # for spec_digests.py, whose results are stored

    @staticmethod
    def of(written: Object) -> "Spec":
        """The API server has filled in the defaults, unless this is a file or its CRD is older."""
        spec = _with_defaults(written, _schema())
        prewarm, mode = spec["prewarm"], spec["cache"]["mode"]
        common = spec.get("commonMetadata", {})
        pools = [dict(one) for one in prewarm.get("pools") or [{"name": "default"}]]
        return Spec(
            model=spec["model"],
            revision=spec.get("revision"),
            image=spec.get("image"),
            replicas=spec["replicas"],
            gpus=spec["gpus"],
            accelerator=spec.get("accelerator", {}).get("resource"),
            args=spec.get("args", []),
            compilation_config=spec.get("compilationConfig", {}),
            template=spec.get("template", {}),
            strategy=spec.get("strategy", {}),
            budget=spec.get("podDisruptionBudget", {}),
            common_labels=common.get("labels", {}),
            common_annotations=common.get("annotations", {}),
            is_paused=bool(spec.get("paused")),
            cache_mode=mode,
            caches_weights=bool(spec["cache"].get("weights")) and mode != "Disabled",
            prewarm=Prewarm(
                is_on=prewarm["policy"] != "Never" and mode != "Disabled",
                timeout_seconds=int(duration(str(prewarm["timeoutSeconds"]))),
                scheduling_seconds=int(duration(str(prewarm["schedulingTimeoutSeconds"]))),
                holds_for_capacity=prewarm["whenNoCapacity"] == "Hold",
                retries=prewarm["retries"],
                template=prewarm.get("template", {}),
                pools=[Pool(one.pop("name"), one) for one in pools],
            ),
            written=written,
        )

    @property
    def pod(self) -> Object:
        """The user's part of it."""
        return dict(self.template.get("spec", {}))

    @property
    def pools(self) -> list[Pool]:
        """Those to prewarm."""
        return self.prewarm.pools if self.prewarm.is_on else []


@cache
def _schema() -> Object:
    (version,) = yaml.safe_load(Path(__file__).with_name("crd.yaml").read_bytes())["spec"][
        "versions"
    ]
    return dict(version["schema"]["openAPIV3Schema"]["properties"]["spec"])


def _with_defaults(value: Any, schema: Object) -> Any:
    if not (isinstance(value, dict) and (fields := schema.get("properties"))):
        return value
    filled = {name: one["default"] for name, one in fields.items() if "default" in one} | value
    return {name: _with_defaults(one, fields.get(name, {})) for name, one in filled.items()}
