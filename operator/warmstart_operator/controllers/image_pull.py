"""Pulling a new image on the serving nodes while the Jobs compile. Nothing waits for it."""

import logging

from warmstart_operator.kube.owned import OwnedObjects, RefusedError
from warmstart_operator.manifests import jobs
from warmstart_operator.manifests.children import SERVE
from warmstart_operator.model import names
from warmstart_operator.model.job_result import COMPILING, RETRYING, PoolResult
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import image_of

_log = logging.getLogger(__name__)


def wanted_pull(name: str, old: Object | None, new: Object, pools: list[PoolResult]) -> str | None:
    """Its Job's name. It begins after a prewarm has, whose place in a quota it must not take."""
    is_compiling = any(one.holds_rollout and one.reason in (COMPILING, RETRYING) for one in pools)
    if not (old and is_compiling and image_of(old) != image_of(new)):
        return None
    return names.job_name(name, jobs.PULL, [jobs.PULL, image_of(new)])


def keep_pull(owned: OwnedObjects, name: str, new: Object) -> None:
    try:
        if not owned.get("Job", name) and (nodes := owned.serving_nodes(SERVE)):
            owned.create(jobs.pull_job(owned.resource, name, new, nodes))
    except RefusedError as error:
        _log.warning("not pulling the image ahead of the rollout: %s", error)
