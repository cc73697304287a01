"""`warmstart job`."""

import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from warmstart_core.flags import Parser, one_of, positive_duration
from warmstart_core.util.errors import CommandError, cause
from warmstart_core.util.log import say
from warmstart_operator.manifests.workload_job import HOOKS, Wishes, has_pod_template, jobs
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object

CHARTS_IMAGE = "vllm/vllm-openai:v0.32.0"

_DESCRIPTION = """Print the prewarm Job for a Deployment, a StatefulSet or a VllmDeployment.

Of several workloads in one file, it takes the VllmDeployments and those whose pods have the label
warmstart.dev/inject. The Job needs the chart's webhook.

examples:
  warmstart job -f deployment.yaml | kubectl apply -f -
  helm template my-chart | warmstart job -f - --hook argocd"""
# Kubernetes reads more plain words as numbers or truth values than PyYAML does.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?[.\d][\w.+-]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if _AMBIGUOUS.fullmatch(text) else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def main(arguments: list[str]) -> int:
    parser = Parser("job", _DESCRIPTION)
    about = "the manifest, in YAML or JSON; - for standard input"
    parser.add_argument("-f", "--filename", metavar="FILE", required=True, help=about)
    parser.option("--container", "NAME", "the one that runs vLLM, if that cannot be told")
    parser.option("--hook", "TOOL", "make it a hook of argocd or helm", type=one_of(list(HOOKS)))
    about = "the Job's deadline; by default, six hours or a VllmDeployment's own"
    parser.option("--timeout", "TIME", about, type=positive_duration)
    about = "the chart's vllmImage, for a VllmDeployment that names no image"
    parser.option("--vllm-image", "IMAGE", about, default=CHARTS_IMAGE)
    options = parser.parse_args(arguments)
    seconds = options.timeout and math.ceil(options.timeout)
    wishes = Wishes(options.container, options.hook, seconds, options.vllm_image)
    documents = _read(options.filename)
    try:
        found = [job for one in _chosen(list(_objects(documents))) for job in jobs(one, wishes)]
    except (AttributeError, KeyError, TypeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else cause(error)
        raise CommandError(f"{options.filename} is not a workload's manifest: {problem}") from None
    if options.hook:
        say(
            "this Job keeps the image and arguments that it has now: make it again when they change"
        )
    print(yaml.dump_all(found, Dumper=_Dumper, sort_keys=False, width=1000), end="")
    return 0


def _read(name: str) -> list[Any]:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return list(yaml.safe_load_all(data))
    except (OSError, yaml.YAMLError) as error:
        raise CommandError(f"cannot read {name}: {cause(error)}") from None


def _objects(documents: list[Any]) -> Iterator[Object]:
    for one in documents:
        if isinstance(one, dict):
            yield from _objects(one["items"]) if "items" in one else [_without_nulls(one)]


def _without_nulls(value: Any) -> Any:
    """Templates leave them, as in `annotations:` with nothing below."""
    if isinstance(value, dict):
        return {key: _without_nulls(one) for key, one in value.items() if one is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _chosen(objects: list[Object]) -> list[Object]:
    def is_marked(one: Object) -> bool:
        labels = one["spec"].get("template", {}).get("metadata", {}).get("labels", {})
        return one["kind"] == names.KIND or str(labels.get(names.INJECT_LABEL)).lower() == "true"

    workloads = list(filter(has_pod_template, objects))
    if not workloads:
        raise CommandError("found no Deployment, StatefulSet or VllmDeployment with a pod template")
    if chosen := workloads if len(workloads) == 1 else list(filter(is_marked, workloads)):
        return chosen
    listed = ", ".join(one["metadata"]["name"] for one in workloads)
    raise CommandError(f'of {listed}, none has the pod label {names.INJECT_LABEL}: "true"')
