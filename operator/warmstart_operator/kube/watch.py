"""The kopf wiring: any change to a resource or to one of its children wakes its reconcile.

With only event handlers and an index, kopf adds no finalizer and keeps no state on the resource.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import kopf

from warmstart_operator.kube.child_index import ChildIndex, Group, indexed
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.spec import Object

Kind = tuple[str, str, str]

_PODS = ("", "v1", "pods")
_CHILDREN = (
    ("apps", "v1", "deployments"),
    ("batch", "v1", "jobs"),
    ("", "v1", "services"),
    ("policy", "v1", "poddisruptionbudgets"),
    _PODS,
)


_REVISIONS = (("apps", "v1", "replicasets"), ("apps", "v1", "controllerrevisions"))

Seen = Callable[[Object, bool], None]  # an object, and whether it has gone


@dataclass(frozen=True)
class Watchers:
    queue: WorkQueue
    child_index: ChildIndex
    child_seen: Seen
    resource_seen: Seen
    labelled_seen: Seen | None  # pods, and the revisions of their workloads
    has_workloads: bool  # Helm installs no new CRD in an upgrade

    def run(self, namespaces: list[str], health: str | None) -> None:
        """With no namespaces, all of them. `health` is the URL to serve that on."""
        asyncio.run(self._run(namespaces or [""], health))

    async def _run(self, namespaces: list[str], health: str | None) -> None:
        """kopf calls no handler until it has indexed all that it watches, so each namespace gets
        its own operator: one that was deleted, with our Role, must not stop the others."""
        places = list(dict.fromkeys(namespaces))
        managed = dict.fromkeys(_CHILDREN, f"{names.MANAGED_BY_LABEL}={names.MANAGER}")
        operators = [
            _operator(self._registry(), managed, namespace, None if number else health)
            for number, namespace in enumerate(places)
        ]
        if seen := self.labelled_seen:  # kopf has one selector for each kind
            labelled = dict.fromkeys(_REVISIONS, f"{names.INJECT_LABEL}=true")
            labelled[_PODS] = f"{names.INJECT_LABEL} in (true,prewarm)"
            operators += [_operator(_of(labelled, seen), labelled, one, None) for one in places]
        await next(asyncio.as_completed(operators))

    def _registry(self) -> kopf.OperatorRegistry:
        registry = _new_registry()

        @kopf.index("batch", "v1", "jobs", registry=registry, id="children")
        @kopf.index("", "v1", "pods", registry=registry, id="children")
        async def children(body: kopf.Body, **_: Any) -> dict[Group, str]:
            return indexed(dict(body))

        def wake(key: Key, context: dict[str, Any]) -> None:
            self.child_index[key[0]] = context["children"]
            self.queue.wake(key)

        async def resource_changed(event: kopf.RawEvent, meta: kopf.Meta, **context: Any) -> None:
            is_workload = event["object"]["kind"] == names.WORKLOAD_KIND
            wake((meta["namespace"], names.WORKLOAD_PREFIX * is_workload + meta["name"]), context)
            self.resource_seen(dict(event["object"]), event["type"] == "DELETED")

        for plural in (names.PLURAL, *[names.WORKLOAD_PLURAL] * self.has_workloads):
            kind = (names.GROUP, names.VERSION, plural)
            kopf.on.event(*kind, registry=registry, id=plural)(resource_changed)

        async def child_changed(event: kopf.RawEvent, meta: kopf.Meta, **context: Any) -> None:
            if name := meta.annotations.get(names.OWNER_ANNOTATION):
                owner = (meta["namespace"], name)
                self.child_seen(dict(event["object"]), event["type"] == "DELETED")
                wake(owner, context)

        for child in _CHILDREN:
            kopf.on.event(*child, registry=registry, id=child[2])(child_changed)
        return registry


def _of(kinds: Iterable[Kind], seen: Seen) -> kopf.OperatorRegistry:
    registry = _new_registry()

    async def changed(event: kopf.RawEvent, **_: Any) -> None:
        seen(dict(event["object"]), event["type"] == "DELETED")

    for kind in kinds:
        kopf.on.event(*kind, registry=registry, id=kind[2])(changed)
    return registry


def _new_registry() -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**context) or kopf.login_via_client(**context)

    return registry


async def _operator(
    registry: kopf.OperatorRegistry, selectors: dict[Kind, str], namespace: str, health: str | None
) -> None:
    await kopf.operator(
        registry=registry,
        settings=_settings(selectors),
        standalone=True,
        # kopf would look up the user's name, and our UID has no passwd entry.
        identity=cast(Any, names.MANAGER),
        clusterwide=not namespace,
        namespaces=[namespace] if namespace else [],
        liveness_endpoint=health,
    )


def _settings(selectors: dict[Kind, str]) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # our events are for transitions, not for log lines
    settings.scanning.disabled = True  # it would need to read every CRD and namespace
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 100
    # kopf would give up on an API outage after a minute, and we would wait out a crash loop.
    settings.networking.error_backoffs = itertools.repeat(2)
    for kind, selector in selectors.items():
        settings.watching.label_selectors[kind] = selector
    return settings
