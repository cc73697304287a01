"""`warmstart operator`."""

import logging
from functools import partial

from warmstart_agent.options import Parser, namespace, port
from warmstart_agent.store.address import service_url
from warmstart_operator.cluster import Cluster
from warmstart_operator.reconcile import reconcile
from warmstart_operator.resource import Settings
from warmstart_operator.sightings import Sightings
from warmstart_operator.watch import watch
from warmstart_operator.work_queue import WorkQueue

_DESCRIPTION = """Reconcile VllmDeployment resources in the cluster. The Helm chart runs this.

It uses its pod's service account or, outside a cluster, the current kubeconfig."""


def main(arguments: list[str]) -> int:
    parser = Parser("operator", _DESCRIPTION)
    parser.option("--cache", "URL", "the cache service, as pods reach it (required)")
    parser.option("--agent-image", "IMAGE", "Warmstart's image, which brings the agent (required)")
    parser.option("--vllm-image", "IMAGE", "the image of a resource that names none (required)")
    parser.option("--namespaces", "A,B", "work only in these; by default, in all", type=_namespaces)
    parser.option("--health-port", "PORT", "serve /healthz on this port", type=port)
    options = parser.parse_args(arguments)
    for name in ("cache", "agent_image", "vllm_image"):
        if not getattr(options, name):
            parser.error(f"--{name.replace('_', '-')} is required")
    settings = Settings(
        service_url(options.cache).geturl(), options.agent_image, options.vllm_image
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for talkative in ("kopf.objects", "aiohttp.access"):  # a line for each event and each probe
        logging.getLogger(talkative).setLevel(logging.WARNING)
    sightings = Sightings()
    queue = WorkQueue(partial(reconcile, Cluster(), sightings, settings))
    watch(queue, sightings, options.namespaces or [], options.health_port)
    return 0


def _namespaces(text: str) -> list[str]:
    return [namespace(name.strip()) for name in text.split(",")]
