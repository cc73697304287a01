"""`warmstart operator`."""

import argparse
import logging
import time
from base64 import b64encode
from functools import partial

import urllib3

from warmstart_core.flags import Parser, namespace, namespaces, path, port
from warmstart_core.store.address import service_url
from warmstart_core.store.http import HttpClient
from warmstart_net.listeners import EVERYWHERE, serve_metrics
from warmstart_operator.controllers.cache_watch import CacheWatch
from warmstart_operator.controllers.copies import Copier, read_ca
from warmstart_operator.controllers.labelled_pods import LabelledPods
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.pins import Pinner
from warmstart_operator.controllers.self_test import self_test
from warmstart_operator.controllers.start_reports import StartReports
from warmstart_operator.controllers.vllm_deployment import Reconciler
from warmstart_operator.controllers.webhook import Injector, keep_trusted
from warmstart_operator.kube.admission import serve_admission
from warmstart_operator.kube.child_index import ChildIndex
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.watch import Watchers
from warmstart_operator.kube.work_queue import WorkQueue
from warmstart_operator.model.names import CA_FILE, KIND
from warmstart_operator.model.resource import Settings

_DESCRIPTION = """Reconcile VllmDeployment resources. The Helm chart runs this.

It uses its pod's service account or, outside a cluster, the current kubeconfig.

example:
  warmstart operator --cache http://cache.warmstart.svc:8470 \\
      --agent-image REGISTRY/vllm-warmstart:TAG --vllm-image vllm/vllm-openai:v0.32.0"""
_CRD_SECONDS = 2


def main(arguments: list[str], agent_files: dict[str, bytes]) -> int:
    options = _parse(arguments)
    url, ca_place = service_url(options.cache), options.ca_config_map
    images, is_ipv6 = (options.agent_image, options.vllm_image), ":" in (options.pod_ip or "")
    settings = Settings(url.geturl(), *images, ca_place and ca_place[1], is_ipv6)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for talkative in ("kopf.objects", "aiohttp.access"):  # a line for each event and each probe
        logging.getLogger(talkative).setLevel(logging.WARNING)
    cluster, watched = Cluster(), options.namespaces or []
    child_index: ChildIndex = {}
    pem = partial(read_ca, cluster, *ca_place) if ca_place else str
    ca = Copier(cluster, ca_place[1], lambda: {"data": {CA_FILE: pem()}}) if ca_place else None
    client, metrics = HttpClient(url, options.token_file, pem), Metrics()
    if options.self_test:
        home, name = options.self_test
        injects_in = min(watched, default=home) if options.webhook else ""
        return self_test(cluster, url.geturl(), pem, home, name, injects_in)
    if options.metrics_port:
        serve_metrics(EVERYWHERE, options.metrics_port, metrics.registry)
    pinner = Pinner(cluster, client, watched)
    pinner.loop.start()
    if ca:
        ca.start()
    start_reports = StartReports(cluster, client, lambda owner: queue.wake_from_thread(owner))
    cache_watch = CacheWatch(client, lambda owner: queue.wake_from_thread(owner))
    cache_watch.loop.start()
    queue: WorkQueue = WorkQueue(
        Reconciler(cluster, child_index, start_reports, cache_watch, metrics, ca, settings)
    )
    pod_seen = None
    if options.webhook:
        copiers = _inject(cluster, options, settings, agent_files, ca)
        pods = LabelledPods(cluster, client, copiers, pinner.loop.wake)
        pod_seen, metrics.labelled_pods.counts = pods.note, pods.counts
    watchers = Watchers(queue, child_index, start_reports.note, pinner.loop.wake, pod_seen)
    _wait_for_crd(cluster, watched[0] if watched else "")
    everywhere = "[::]" if is_ipv6 else "0.0.0.0"
    watchers.run(
        watched, options.health_port and f"http://{everywhere}:{options.health_port}/healthz"
    )
    return 0


def _wait_for_crd(cluster: Cluster, namespace: str) -> None:
    """kopf looks for it once, and would then watch nothing for good."""
    while True:
        try:
            if cluster.serves(KIND, namespace):
                return
            logging.warning("waiting for the CRD: kubectl apply -f crds/")
        except urllib3.exceptions.HTTPError as error:
            logging.warning("waiting for the API server: %s", error)
        time.sleep(_CRD_SECONDS)


def _inject(
    cluster: Cluster,
    options: argparse.Namespace,
    settings: Settings,
    agent_files: dict[str, bytes],
    ca: Copier | None,
) -> list[Copier]:
    """Starts the webhook. Returns the copiers of what a labelled pod's namespace needs."""
    home, name = options.webhook
    fields = {"binaryData": {file: b64encode(data).decode() for file, data in agent_files.items()}}
    agent = Copier(cluster, f"{name}-agent", lambda: fields)
    agent.start()
    copiers = [agent, *filter(None, [ca])]
    review = Injector(settings, agent, copiers).review
    certificate = serve_admission(f"{name}-operator.{home}.svc", options.webhook_port, review)
    keep_trusted(cluster, f"{name}.{home}", certificate)
    return copiers


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("operator", _DESCRIPTION)
    parser.option("--cache", "URL", "the cache service, as pods reach it (required)")
    parser.option("--agent-image", "IMAGE", "Warmstart's image, which brings the agent (required)")
    parser.option("--vllm-image", "IMAGE", "the image of a resource that names none (required)")
    parser.option("--token-file", "FILE", "the token to show the service", type=path)
    parser.option("--ca-config-map", "NAMESPACE/NAME", "where the service's CA is", type=_place)
    parser.option("--namespaces", "A,B", "work only in these; by default, in all", type=namespaces)
    about = "put the agent into labelled pods, through the webhook of the chart with this full name"
    parser.option("--webhook", "NAMESPACE/NAME", about, type=_place)
    parser.option("--webhook-port", "PORT", "serve it on this port", type=port, default=10250)
    parser.option(
        "--pod-ip", "ADDRESS", "its own; if that is IPv6, so are its probe and vLLM's port"
    )
    about = "only say what is wrong with the chart of this full name, for `helm test`"
    parser.option("--self-test", "NAMESPACE/NAME", about, type=_place)
    parser.option("--health-port", "PORT", "serve /healthz on this port", type=port)
    parser.option("--metrics-port", "PORT", "serve /metrics on this port", type=port)
    options = parser.parse_args(arguments)
    for name in ("cache", "agent_image", "vllm_image"):
        if not getattr(options, name):
            parser.error(f"--{name.replace('_', '-')} is required")
    return options


def _place(text: str) -> tuple[str, str]:
    home, _, name = text.partition("/")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return namespace(home), name
