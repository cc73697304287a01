"""The kopf wiring: any change to a resource or to one of its children wakes its reconcile.

With only event handlers and an index, kopf adds no finalizer and keeps no state on the resource.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import kopf

from warmstart_operator.kube.child_index import ChildIndex, Group, indexed
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.resource import Object

_CHILDREN = (
    ("apps", "v1", "deployments"),
    ("batch", "v1", "jobs"),
    ("", "v1", "services"),
    ("", "v1", "pods"),
)


@dataclass(frozen=True)
class Watchers:
    queue: WorkQueue
    child_index: ChildIndex
    child_seen: Callable[[Key, Object, bool], None]
    any_resource_changed: Callable[[], None]

    def run(self, namespaces: list[str], health_port: int | None) -> None:
        """With no namespaces, all of them."""
        asyncio.run(self._run(namespaces or [""], health_port))

    async def _run(self, namespaces: list[str], health_port: int | None) -> None:
        """kopf calls no handler until it has indexed all that it watches, so each namespace gets
        its own operator: one that was deleted, with our Role, must not stop the others."""
        health = f"http://0.0.0.0:{health_port}/healthz" if health_port else None
        operators = [
            kopf.operator(
                registry=self._registry(),
                settings=_settings(),
                standalone=True,
                # kopf would look up the user's name, and our UID has no passwd entry.
                identity=cast(Any, names.MANAGER),
                clusterwide=not namespace,
                namespaces=[namespace] if namespace else [],
                liveness_endpoint=None if number else health,
            )
            for number, namespace in enumerate(dict.fromkeys(namespaces))
        ]
        await next(asyncio.as_completed(operators))

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        def log_in(**context: Any) -> kopf.ConnectionInfo | None:
            return kopf.login_with_service_account(**context) or kopf.login_via_client(**context)

        @kopf.index("batch", "v1", "jobs", registry=registry, id="children")
        @kopf.index("", "v1", "pods", registry=registry, id="children")
        async def children(body: kopf.Body, **_: Any) -> dict[Group, str]:
            return indexed(dict(body))

        def wake(key: Key, context: dict[str, Any]) -> None:
            self.child_index[key[0]] = context["children"]
            self.queue.wake(key)

        @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
        async def resource_changed(meta: kopf.Meta, **context: Any) -> None:
            wake((meta["namespace"], meta["name"]), context)
            self.any_resource_changed()

        async def child_changed(event: kopf.RawEvent, meta: kopf.Meta, **context: Any) -> None:
            if name := meta.annotations.get(names.OWNER_ANNOTATION):
                owner = (meta["namespace"], name)
                self.child_seen(owner, dict(event["object"]), event["type"] == "DELETED")
                wake(owner, context)

        for child in _CHILDREN:
            kopf.on.event(*child, registry=registry, id=child[2])(child_changed)
        return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # our events are for transitions, not for log lines
    settings.scanning.disabled = True  # it would need to read every CRD and namespace
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 100
    # kopf would give up on an API outage after a minute, and we would wait out a crash loop.
    settings.networking.error_backoffs = itertools.repeat(2)
    for child in _CHILDREN:
        settings.watching.label_selectors[child] = f"{names.MANAGED_BY_LABEL}={names.MANAGER}"
    return settings
