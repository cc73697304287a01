"""Answering the API server about a labelled pod. No answer ever refuses one."""

import asyncio
import base64
import json
import logging

from warmstart_operator.controllers.copies import Copier
from warmstart_operator.manifests.injection import (
    NotInjectedError,
    injection,
    is_injected,
    skipping,
)
from warmstart_operator.model import hooks, names
from warmstart_operator.model.resource import Settings
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import SavedState

_COPY_SECONDS = 1.2  # of the API server's 2; after that, the kubelet may still find them in time

_log = logging.getLogger(__name__)


class Injector:
    def __init__(self, settings: Settings, agent: Copier, copiers: list[Copier]) -> None:
        self._settings, self._agent, self._copiers = settings, agent, copiers
        self._warm_for: dict[str, dict[str, list[str]]] = {}  # by namespace and resource

    def note(self, resource: Object, is_gone: bool) -> None:
        metadata = resource["metadata"]
        own = self._warm_for.setdefault(metadata["namespace"], {})
        own[name := f"{resource['kind']}/{metadata['name']}"] = SavedState.of(resource).warm_for
        if is_gone:
            del own[name]

    async def review(self, request: Object) -> Object:
        answer, namespace = {"uid": request["uid"], "allowed": True}, request["namespace"]
        pod = request["object"]
        try:
            if self._is_needless_hook(pod, namespace):
                patch = skipping(pod)
            else:
                patch = injection(pod, namespace, self._settings, self._agent.name)
                if patch and not request.get("dryRun"):
                    await self._copy_to(namespace)
        except NotInjectedError as why:
            _log.warning("a pod in %s goes without the cache: %s", namespace, why)
            return answer | {"warnings": [f"Warmstart will not cache this pod: {why}"]}
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return answer | {"patchType": "JSONPatch", "patch": encoded}

    def _is_needless_hook(self, pod: Object, namespace: str) -> bool:
        annotations = pod["metadata"].get("annotations") or {}
        if names.FOR_ANNOTATION not in annotations or names.OWNER_ANNOTATION in annotations:
            return False
        if names.INJECTED_ANNOTATION in annotations:  # we are called again
            return not is_injected(pod)
        wanted = hooks.of_pod(pod["spec"])
        return any(wanted in warm for warm in self._warm_for.get(namespace, {}).copy().values())

    async def _copy_to(self, namespace: str) -> None:
        if first := list(filter(None, (one.copy_soon(namespace) for one in self._copiers))):
            await asyncio.wait(map(asyncio.wrap_future, first), timeout=_COPY_SECONDS)
        for copier in self._copiers:
            if namespace in copier.foreign:
                raise NotInjectedError(f"the ConfigMap {copier.name} is not Warmstart's: delete it")
