"""The resource's status, as a pure function of what a reconcile found."""

import re
from dataclasses import asdict, dataclass, field
from datetime import datetime

from warmstart_operator.manifests.children import SERVE
from warmstart_operator.model import names, pod_status
from warmstart_operator.model.job_result import PoolResult, State
from warmstart_operator.model.resource import Resource
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import Revision
from warmstart_operator.model.weights import FETCHING

_LACKS_DEVICE = re.compile(r"Insufficient \S+/|cannot allocate all claims")
_STOP_OLD_PODS = "or set strategy.type to Recreate to stop the old pods first."


@dataclass(frozen=True)
class Condition:
    status: bool
    reason: str
    message: str
    is_trouble: bool = False


_ROLLING_OUT = Condition(True, "RollingOut", "waiting for the pods to be ready")


@dataclass
class Findings:
    pools: list[PoolResult] = field(default_factory=list)
    deployment: Object | None = None
    is_rolled_out: bool = False  # the Deployment has the current spec
    troubled_pods: list[Object] = field(default_factory=list)
    refusal: Condition | None = None  # a child that could not be made
    awaited_weights: PoolResult | None = None  # of the Job that copies them, while it runs

    @property
    def may_roll_out(self) -> bool:
        return not any(pool.holds_rollout for pool in self.pools)


def conditions(resource: Resource, found: Findings) -> dict[str, Condition]:
    prewarmed = prewarm_condition(resource, found)
    if found.refusal:
        progressing = found.refusal
    elif resource.spec.is_paused and not (found.is_rolled_out and is_complete(found.deployment)):
        progressing = Condition(False, "Paused", "spec.paused holds the rollout")
    elif found.is_rolled_out and found.deployment:
        progressing = _rollout(found.deployment, found.troubled_pods)
    elif (copying := found.awaited_weights) and copying.state is State.BLOCKED:
        progressing = Condition(False, "Held", copying.message, is_trouble=True)
    elif found.awaited_weights:
        progressing = Condition(True, FETCHING, "the rollout waits for the weights")
    elif prewarmed.is_trouble:
        progressing = Condition(False, "Held", prewarmed.message, is_trouble=True)
    else:
        progressing = Condition(True, "Prewarming", "the rollout waits for the prewarm")
    done = progressing.reason == "Complete"
    ready = Condition(done, "Available" if done else progressing.reason, progressing.message)
    is_stalled = progressing.is_trouble and not progressing.status
    return {
        "Prewarmed": prewarmed,
        "Progressing": progressing,
        "Ready": ready,
        "Serving": _serving(found.deployment or {}),
        # What Flux and kstatus read.
        "Reconciling": Condition(progressing.status, progressing.reason, progressing.message),
        "Stalled": Condition(is_stalled, progressing.reason, progressing.message),
    }


def _serving(deployment: Object) -> Condition:
    ready = deployment.get("status", {}).get("availableReplicas", 0)
    wanted = deployment.get("spec", {}).get("replicas")
    if ready:
        return Condition(True, "PodsReady", f"{ready} of {wanted} pods serve, of any spec")
    return Condition(False, "ScaledToZero" if wanted == 0 else "NoPodReady", "no pod serves")


def is_complete(deployment: Object | None) -> bool:
    return bool(deployment and _rollout(deployment, []).reason == "Complete")


def prewarm_condition(resource: Resource, found: Findings) -> Condition:
    if not resource.spec.pools:
        return Condition(False, "Skipped", "prewarm.policy is Never or cache.mode is Disabled")
    if found.refusal and len(found.pools) < len(resource.spec.pools):
        return found.refusal
    if found.awaited_weights:
        return Condition(False, FETCHING, found.awaited_weights.message)
    if resource.spec.is_paused and not found.pools:
        return Condition(False, "Paused", "no Job starts while spec.paused is set")
    for state in (State.FAILED, State.BLOCKED, State.RUNNING, State.COLD):
        for pool in found.pools:
            if pool.state is state:
                message = f"pool {pool.name}: {pool.message}"
                return Condition(False, pool.reason, message, is_trouble=state is not State.RUNNING)
    return Condition(True, "Published", "every pool's entry is in the cache")


def _rollout(deployment: Object, troubled_pods: list[Object]) -> Condition:
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = {status.get(n, 0) for n in ("replicas", "updatedReplicas", "availableReplicas")}
    observed = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    if not observed:
        return _ROLLING_OUT
    if counts == {wanted}:
        return Condition(False, "Complete", f"{wanted} of {wanted} pods are ready")
    if refused := pod_status.condition(deployment, "ReplicaFailure"):
        remedy = f" Raise the quota, {_STOP_OLD_PODS}" if "quota" in refused["message"] else ""
        return Condition(False, "PodsRefused", f"{refused['message']}.{remedy}", is_trouble=True)
    for pod in troubled_pods:
        if trouble := _pod_trouble(pod):
            return trouble
    if pod_status.condition(deployment, "Progressing").get("reason") == "ProgressDeadlineExceeded":
        message = "the new pods did not become ready in time: see their events and logs"
        return Condition(False, "Stalled", message, is_trouble=True)
    return _ROLLING_OUT


def _pod_trouble(pod: Object) -> Condition | None:
    name = pod["metadata"]["name"]
    if pod["metadata"].get("deletionTimestamp"):
        return None
    if (why := pod_status.unschedulable(pod)) is not None:
        if not _LACKS_DEVICE.search(why):
            return Condition(True, "WaitingForNode", f"pod {name}: {why}", is_trouble=True)
        remedy = f"Add a GPU, {_STOP_OLD_PODS}"
        return Condition(True, "WaitingForGPU", f"pod {name}: {why} {remedy}", is_trouble=True)
    if why := pod_status.cannot_start(pod):
        message = f"pod {name}: {why}. Mend that, and it goes on by itself."
        return Condition(False, "CannotStart", message, is_trouble=True)
    if crash := pod_status.last_crash(pod):
        remedy = "Mend the spec, or go back to the last one."
        message = f"pod {name} keeps failing. {remedy} {pod_status.cause(crash)}"
        return Condition(False, "PodsFailing", message, is_trouble=True)
    return None


def of_any_kind(
    resource: Resource, found: Findings, current: dict[str, Condition], now: datetime
) -> Object:
    generation = resource.body["metadata"]["generation"]
    listed = []
    for kind, condition in current.items():
        before = pod_status.condition(resource.body, kind)
        unchanged = before.get("status") == str(condition.status)
        since = before["lastTransitionTime"] if unchanged else now.strftime("%Y-%m-%dT%H:%M:%SZ")
        listed.append(
            {
                "type": kind,
                "status": str(condition.status),
                "reason": condition.reason,
                "message": condition.message,
                "observedGeneration": generation,
                "lastTransitionTime": since,
            }
        )
    pools = [pool.as_status() for pool in found.pools]
    return {"observedGeneration": generation, "conditions": listed, "pools": pools}


def status(
    resource: Resource, found: Findings, current: dict[str, Condition], now: datetime
) -> Object:
    counts = (found.deployment or {}).get("status", {})
    return _last_failure(resource, found, current["Progressing"], now) | {
        **of_any_kind(resource, found, current, now),
        "replicas": counts.get("replicas", 0),
        "readyReplicas": counts.get("readyReplicas", 0),
        "selector": ",".join(f"{name}={value}" for name, value in resource.selector(SERVE).items()),
        "endpoint": f"http://{resource.child_name}.{resource.namespace}.svc:{names.PORT}",
    }


def weights(revision: Revision) -> Object:
    if not (job := revision.weights_job):
        return {}
    shown = {name: getattr(job, name) for name in ("job", "state", "message")}
    return {"weights": shown | {"models": list(map(asdict, revision.weights))}}


def _last_failure(resource: Resource, found: Findings, rollout: Condition, now: datetime) -> Object:
    """It outlives the spec that failed, and that spec's Job and pods."""
    failures = [(one.reason, one.message) for one in found.pools if one.state is State.FAILED]
    failures += [(rollout.reason, rollout.message)] if rollout.reason == "PodsFailing" else []
    last, generation = resource.status.get("lastFailure"), resource.body["metadata"]["generation"]
    for reason, message in failures[:1]:
        if not last or (last["reason"], last["message"]) != (reason, message):
            last = {"time": f"{now:%Y-%m-%dT%H:%M:%SZ}", "generation": generation}
            last |= {"reason": reason, "message": message}
    return {"lastFailure": last} if last else {}
