"""`warmstart operator`."""

import argparse
import logging

from warmstart_core.flags import Parser, namespace, namespaces, path, port
from warmstart_core.store.address import service_url
from warmstart_core.store.http import HttpClient
from warmstart_net.listeners import EVERYWHERE, serve_metrics
from warmstart_operator.controllers.assembly import Operator
from warmstart_operator.controllers.copies import Copier, PublishedCa
from warmstart_operator.controllers.self_test import self_test
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.lease import Lease
from warmstart_operator.model.names import CA_FILE
from warmstart_operator.model.resource import Settings

_DESCRIPTION = """Reconcile VllmDeployments and labelled workloads. The Helm chart runs this.

It uses its pod's service account or, outside a cluster, the current kubeconfig.

example:
  warmstart operator --cache http://cache.warmstart.svc:8470 \\
      --agent-image REGISTRY/vllm-warmstart:TAG --vllm-image vllm/vllm-openai:v0.32.0"""


def main(arguments: list[str], agent_files: dict[str, bytes]) -> int:
    options = _parse(arguments)
    url, ca_place = service_url(options.cache), options.ca_config_map
    images, is_ipv6 = (options.agent_image, options.vllm_image), ":" in (options.pod_ip or "")
    settings = Settings(
        url.geturl(),
        *images,
        ca_place and ca_place[1],
        is_ipv6,
        options.prewarm_priority_class or "",
        options.prewarm_labelled,
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for talkative in ("kopf.objects", "aiohttp.access"):  # a line for each event and each probe
        logging.getLogger(talkative).setLevel(logging.WARNING)
    cluster, watched = Cluster(), options.namespaces or []
    published = PublishedCa(cluster, *ca_place) if ca_place else None
    pem = published or str
    if options.self_test:
        home, name = options.self_test
        injects_in = min(watched, default=home) if options.webhook else ""
        return self_test(cluster, url.geturl(), pem, home, name, injects_in)
    ca = Copier(cluster, ca_place[1], lambda: {"data": {CA_FILE: pem()}}) if ca_place else None
    if published and ca:
        published.start()
        ca.start()
    client = HttpClient(url, options.token_file, pem)
    operator = Operator(cluster, client, settings, watched, Lease(cluster, options.lease), ca)
    if options.metrics_port:
        serve_metrics(EVERYWHERE, options.metrics_port, operator.metrics.registry)
    if options.webhook:
        home, chart = options.webhook
        operator.inject(home, chart, options.webhook_port, agent_files)
    everywhere = "[::]" if is_ipv6 else "0.0.0.0"
    health = options.health_port and f"http://{everywhere}:{options.health_port}/healthz"
    operator.run(
        options.max_prewarms, (options.node_labels or "").replace(",", " ").split(), health
    )
    return 0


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
    about = "take turns with other replicas, through the Lease of this name"
    parser.option("--lease", "NAMESPACE/NAME", about, type=_place)
    parser.option(
        "--max-prewarms", "COUNT", "run at most so many at once; 0 for any", type=_whole, default=0
    )
    parser.option("--prewarm-priority-class", "NAME", "the PriorityClass of prewarms' pods")
    parser.switch("--prewarm-labelled", "prewarm labelled workloads that have zero replicas")
    parser.option("--node-labels", "A,B", "prewarm again for a node with new values of these")
    parser.option("--health-port", "PORT", "serve /healthz on this port", type=port)
    parser.option("--metrics-port", "PORT", "serve /metrics on this port", type=port)
    options = parser.parse_args(arguments)
    for name in ("cache", "agent_image", "vllm_image"):
        if not getattr(options, name):
            parser.error(f"--{name.replace('_', '-')} is required")
    return options


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _place(text: str) -> tuple[str, str]:
    home, _, name = text.partition("/")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAMESPACE/NAME")
    return namespace(home), name
