"""`warmstart operator`."""

import argparse
import logging

from warmstart_core.flags import Parser, namespace, path, port
from warmstart_core.store.address import service_url
from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.ca_copy import CaCopier
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.pins import Pinner
from warmstart_operator.controllers.start_reports import StartReports
from warmstart_operator.controllers.vllm_deployment import Reconciler
from warmstart_operator.kube.child_index import ChildIndex
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.watch import Watchers
from warmstart_operator.kube.work_queue import WorkQueue
from warmstart_operator.model.resource import Settings

_DESCRIPTION = """Reconcile VllmDeployment resources. The Helm chart runs this.

It uses its pod's service account or, outside a cluster, the current kubeconfig.

example:
  warmstart operator --cache http://cache.warmstart.svc:8470 \\
      --agent-image REGISTRY/vllm-warmstart:TAG --vllm-image vllm/vllm-openai:v0.32.0"""


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    url, ca_place = service_url(options.cache), options.ca_config_map
    settings = Settings(
        url.geturl(), options.agent_image, options.vllm_image, ca_place and ca_place[1]
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for talkative in ("kopf.objects", "aiohttp.access"):  # a line for each event and each probe
        logging.getLogger(talkative).setLevel(logging.WARNING)
    cluster, namespaces = Cluster(), options.namespaces or []
    child_index: ChildIndex = {}
    ca = CaCopier(cluster, *ca_place) if ca_place else None
    client, metrics = HttpClient(url, options.token_file, ca.read if ca else str), Metrics()
    if options.metrics_port:
        metrics.serve(options.metrics_port)
    pinner = Pinner(cluster, client, namespaces)
    pinner.loop.start()
    if ca:
        ca.start()
    start_reports = StartReports(cluster, client, lambda owner: queue.wake_from_thread(owner))
    queue: WorkQueue = WorkQueue(
        Reconciler(cluster, child_index, start_reports, metrics, ca, settings)
    )

    watchers = Watchers(queue, child_index, start_reports.note, pinner.loop.wake)
    watchers.run(namespaces, options.health_port)
    return 0


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("operator", _DESCRIPTION)
    parser.option("--cache", "URL", "the cache service, as pods reach it (required)")
    parser.option("--agent-image", "IMAGE", "Warmstart's image, which brings the agent (required)")
    parser.option("--vllm-image", "IMAGE", "the image of a resource that names none (required)")
    parser.option("--token-file", "FILE", "the token to show the service", type=path)
    parser.option("--ca-config-map", "NAMESPACE/NAME", "where the service's CA is", type=_place)
    parser.option("--namespaces", "A,B", "work only in these; by default, in all", type=_namespaces)
    parser.option("--health-port", "PORT", "serve /healthz on this port", type=port)
    parser.option("--metrics-port", "PORT", "serve /metrics on this port", type=port)
    options = parser.parse_args(arguments)
    for name in ("cache", "agent_image", "vllm_image"):
        if not getattr(options, name):
            parser.error(f"--{name.replace('_', '-')} is required")
    return options


def _namespaces(text: str) -> list[str]:
    return [namespace(name.strip()) for name in text.split(",")]


def _place(text: str) -> tuple[str, str]:
    home, _, name = text.partition("/")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return namespace(home), name
