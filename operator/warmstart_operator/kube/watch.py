"""The kopf wiring: any change to a resource or to one of its children wakes its reconcile.

Only event handlers are used, so kopf adds no finalizer and keeps no state on the resource.
"""

import itertools
from collections.abc import Callable
from typing import Any, cast

import kopf

from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.model import names
from warmstart_operator.model.resource import Object

_CHILDREN = (
    ("apps", "v1", "deployments"),
    ("batch", "v1", "jobs"),
    ("", "v1", "services"),
    ("", "v1", "pods"),
)


def watch(
    queue: WorkQueue,
    child_seen: Callable[[Key, Object, bool], None],
    any_resource_changed: Callable[[], None],
    namespaces: list[str],
    health_port: int | None,
) -> None:
    """With no namespaces, all of them."""
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # our events are for transitions, not for log lines
    settings.scanning.disabled = True  # it would need to read every CRD and namespace
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 100
    # kopf would give up on an API outage after a minute, and we would wait out a crash loop.
    settings.networking.error_backoffs = itertools.repeat(2)

    @kopf.on.login(registry=registry)
    def log_in(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**context) or kopf.login_via_client(**context)

    @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
    async def resource_changed(meta: kopf.Meta, **_: Any) -> None:
        queue.wake((meta["namespace"], meta["name"]))
        any_resource_changed()

    async def child_changed(event: kopf.RawEvent, meta: kopf.Meta, **_: Any) -> None:
        if name := meta.annotations.get(names.OWNER_ANNOTATION):
            owner = (meta["namespace"], name)
            child_seen(owner, dict(event["object"]), event["type"] == "DELETED")
            queue.wake(owner)

    for child in _CHILDREN:
        settings.watching.label_selectors[child] = f"{names.MANAGED_BY_LABEL}={names.MANAGER}"
        kopf.on.event(*child, registry=registry, id=child[2])(child_changed)

    kopf.run(
        registry=registry,
        settings=settings,
        standalone=True,
        # kopf would look up the user's name, and our UID has no passwd entry.
        identity=cast(Any, names.MANAGER),
        clusterwide=not namespaces,
        namespaces=namespaces,
        liveness_endpoint=f"http://0.0.0.0:{health_port}/healthz" if health_port else None,
    )
