"""Answering the API server about a labelled pod. No answer ever refuses one."""

import base64
import json
import logging
from concurrent.futures import ThreadPoolExecutor, wait

from warmstart_core.util.periodic import Periodic
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.kube.client import Cluster
from warmstart_operator.manifests.injection import NotInjectedError, injection
from warmstart_operator.model.resource import Settings
from warmstart_operator.model.spec import Object

_COPY_SECONDS = 1.2  # of the API server's 2; after that, the kubelet may still find them in time
_TRUST_SECONDS = 10

_log = logging.getLogger(__name__)


class Injector:
    def __init__(self, settings: Settings, agent: Copier, copiers: list[Copier]) -> None:
        self._settings, self._agent, self._copiers = settings, agent, copiers
        self._threads = ThreadPoolExecutor(8)

    def review(self, request: Object) -> Object:
        answer, namespace = {"uid": request["uid"], "allowed": True}, request["namespace"]
        try:
            patch = injection(request["object"], namespace, self._settings, self._agent.name)
            if patch and not request.get("dryRun"):
                self._copy_to(namespace)
        except NotInjectedError as why:
            _log.warning("a pod in %s goes without the cache: %s", namespace, why)
            return answer | {"warnings": [f"Warmstart will not cache this pod: {why}"]}
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return answer | {"patchType": "JSONPatch", "patch": encoded}

    def _copy_to(self, namespace: str) -> None:
        wait([self._threads.submit(one.copy_to, namespace) for one in self._copiers], _COPY_SECONDS)
        for copier in self._copiers:
            if namespace in copier.foreign:
                raise NotInjectedError(f"the ConfigMap {copier.name} is not Warmstart's: delete it")


def keep_trusted(cluster: Cluster, configuration: str, certificate: bytes) -> None:
    """The chart renders no caBundle, so that it is the same at every render. A sync may drop it."""
    bundle = base64.b64encode(certificate).decode()

    def publish() -> None:
        found = cluster.get("MutatingWebhookConfiguration", "", configuration)
        if found and found["webhooks"][0]["clientConfig"].get("caBundle") != bundle:
            cluster.set(found, {"/webhooks/0/clientConfig/caBundle": bundle})

    loop = Periodic("publishing the webhook's certificate", publish, _TRUST_SECONDS)
    loop.wake()
    loop.start()
