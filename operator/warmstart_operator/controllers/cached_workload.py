"""The reconcile of a labelled workload. It never changes the workload or holds its pods back."""

import logging

from warmstart_core.formats.report import Outcome
from warmstart_core.util.errors import CommandError
from warmstart_operator.controllers.events import warn
from warmstart_operator.controllers.upkeep import RESYNC_SECONDS, Fleet, Upkeep
from warmstart_operator.controllers.workloads import GROUP_KIND, Sighting, Workloads, has_template
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.owned import RefusedError
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.manifests import status
from warmstart_operator.manifests.status import Condition
from warmstart_operator.model import hooks, names
from warmstart_operator.model.job_result import State
from warmstart_operator.model.pod_status import is_kept_out, vllm_container
from warmstart_operator.model.pool import NEW_HARDWARE
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start, image_of, with_starts
from warmstart_operator.model.workload import Workload, comparable

_OPT_IN = (
    "To prewarm it at zero replicas, "
    f'give its pods the annotation {names.PREWARM_ANNOTATION}: "true".'
)

_log = logging.getLogger(__name__)


def keep_workload(
    fleet: Fleet, workloads: Workloads, key: Key, starts: list[Start]
) -> float | None:
    """None if there is no such workload."""
    cluster, sightings = fleet.cluster, workloads.sightings(key)
    namespace, name = key[0], key[1].removeprefix(names.WORKLOAD_PREFIX)
    body = cluster.get(names.WORKLOAD_KIND, namespace, name)
    if not (target := sightings[-1].target if sightings else body and body["spec"]["targetRef"]):
        return None
    source = (
        cluster.get(target["kind"], namespace, target["name"]) if has_template(target) else None
    )
    if has_template(target) and not _is_labelled(source):
        if body:
            cluster.delete(body)
        return None
    if body and not sightings and not source:  # as a finished Job: what its status says still holds
        fleet.metrics.show(key, shown := body.get("status", {}), shown.get("model", "unknown"))
        return RESYNC_SECONDS
    if not (body := body or _create(cluster, namespace, name, target, source)):
        return RESYNC_SECONDS
    template = comparable(source["spec"]["template"]) if source else sightings[-1].outline
    workload = Workload(body, fleet.settings, template, source)
    return _Care(fleet, workload, starts).run(workload, sightings, workloads.hooks.get(key))


def _is_labelled(source: Object | None) -> bool:
    if not source or "deletionTimestamp" in source["metadata"]:
        return False
    labels = source["spec"]["template"]["metadata"].get("labels", {})
    return bool(labels.get(names.INJECT_LABEL) == "true")


def _create(
    cluster: Cluster, namespace: str, name: str, target: Object, source: Object | None
) -> Object | None:
    owners = [target | {"uid": source["metadata"]["uid"]} if source else target]
    if target["kind"] == GROUP_KIND:
        leaders = cluster.get("StatefulSet", namespace, target["name"]) or {"metadata": {}}
        owners = [
            {field: one[field] for field in target}
            for one in leaders["metadata"].get("ownerReferences", ())
        ]
    body = {
        "apiVersion": f"{names.GROUP}/{names.VERSION}",
        "kind": names.WORKLOAD_KIND,
        "metadata": {"namespace": namespace, "name": name, "ownerReferences": owners},
        "spec": {"targetRef": {field: target[field] for field in ("apiVersion", "kind", "name")}},
    }
    try:
        return cluster.create(body) if owners else None
    except ApiError as error:
        if error.may_pass:
            raise
        remedy = "; kubectl apply -f crds/" if error.status == 404 else ""
        _log.warning("cannot make the CachedWorkload %s/%s: %s%s", namespace, name, error, remedy)
        return None


class _Care(Upkeep):
    def run(self, workload: Workload, sightings: list[Sighting], hook: Object | None) -> float:
        revision, found = self._revision, self._found
        for known in self._state.revisions:
            for sighting in (one for one in sightings if one.launch_key == known.launch_key):
                known.add_holder(sighting.holder)
        try:
            self._converge(workload)
        except RefusedError as refused:
            found.refusal = Condition(False, refused.reason, str(refused), is_trouble=True)
        except CommandError as error:
            found.refusal = Condition(False, "Unsupported", str(error), is_trouble=True)
        found.pools = revision.pools
        revision.was_rolled_out |= bool(revision.warm_keys)  # so its pins outlast a change
        conditions = {"Prewarmed": self._prewarmed(workload)}
        new = status.of_any_kind(workload, found, conditions, self._now)
        images = {
            one.holder: image_of(one.outline)
            for one in sightings
            if one.holder in revision.other_holders
        }
        new |= with_starts(workload.status, self._state, self._starts, images)
        new |= {"model": workload.spec.model}
        has_changed = self._note_command(workload)
        delay = self._conclude(new, conditions, is_kept_out(workload.source or {}))
        if has_changed and hook and hook["warms"] != self._state.command:
            message = (
                f"the hook {hook['name']} warmed another image or command than the workload now "
                "has, so its pods compile: make the hook again with `warmstart job`"
            )
            warn(self._cluster, workload.source or workload.body, "HookOutOfDate", message)
        return delay

    def _converge(self, workload: Workload) -> None:
        revision, watch = self._revision, self._fleet.cache_watch
        # With pods, those fill the cache, and a Job could hold a volume that they need.
        is_prewarming = workload.wants_prewarm and not workload.spec.replicas
        if not is_prewarming:
            self._jobs.call_off()
        if all(one.state is State.COLD for one in revision.pools):
            keys = watch.keys(self._key, revision, revision.holders(workload.uid))
            if keys is None and not revision.pools:
                watch.loop.wake()
                return
            # Its pods and their entries may be of the old kind of node, so a Job must tell.
            if not (
                workload.wants_prewarm and any(p.reason == NEW_HARDWARE for p in revision.pools)
            ):
                self._credit_pods(keys or {})
        if is_prewarming:
            self._jobs.unlabel_ended_pods()
            self._jobs.advance(workload.template, True, set())
        if any(one.state is State.WARM for one in revision.pools):
            self._cool([])  # a pod that misses publishes

    def _credit_pods(self, keys: dict[str, bool]) -> None:
        revision, stored = self._revision, sorted(key for key in keys if keys[key])
        own = (one for one in self._starts if one.holder in revision.other_holders)
        has_hit = any(one.report.outcome is Outcome.HIT for one in own)
        if has_hit or set(stored) - set(revision.warm_keys or ()):
            revision.warm_keys = stored or revision.warm_keys
            self._jobs.take_as_warm("its pods have filled the cache")

    def _prewarmed(self, workload: Workload) -> Condition:
        if self._found.pools or self._found.refusal:
            found = status.prewarm_condition(workload, self._found)
        else:
            found = Condition(False, "NoEntry", "no pod of this template has filled the cache yet.")
        if found.status or workload.wants_prewarm or not workload.source:
            return found
        return Condition(
            False, found.reason, f"{found.message.rstrip('.')}. {_OPT_IN}", found.is_trouble
        )

    def _note_command(self, workload: Workload) -> bool:
        """Whether it has changed."""
        before = self._state.command
        self._state.command = hooks.of_command(vllm_container(workload.template["spec"]))
        return bool(workload.source) and before != self._state.command
