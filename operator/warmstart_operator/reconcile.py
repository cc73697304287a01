"""The one reconcile: read what is there, make what is missing, and say so in the status."""

import logging
from datetime import UTC, datetime

from warmstart_operator import children, names, pods, prewarm, status
from warmstart_operator.cluster import ApiError, Cluster
from warmstart_operator.prewarm import PoolResult
from warmstart_operator.resource import Object, Resource, Settings
from warmstart_operator.status import Condition, Findings
from warmstart_operator.validation import spec_problem

_REFUSED_RETRY_SECONDS = 30  # nothing wakes us when a quota is raised or a namesake goes

_log = logging.getLogger(__name__)


class _RefusedError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.condition = Condition(False, reason, message, is_trouble=True)


def reconcile(cluster: Cluster, settings: Settings, namespace: str, name: str) -> float | None:
    """Returns the seconds after which to look again, if no event will say so."""
    body = cluster.get(names.KIND, namespace, name)
    if body is None or body["metadata"].get("deletionTimestamp"):
        return None  # Kubernetes deletes the children, so we need no finalizer
    return _Pass(cluster, Resource(body, settings)).run()


class _Pass:
    def __init__(self, cluster: Cluster, resource: Resource) -> None:
        self._cluster, self._resource = cluster, resource
        self._namespace = resource.namespace
        self._found = Findings()
        self._now = datetime.now(UTC)
        self._timers: list[float] = []

    def run(self) -> float | None:
        try:
            self._found.deployment = self._own("Deployment", self._resource.child_name)
            self._scale()
            if problem := spec_problem(self._resource):
                raise _RefusedError("InvalidSpec", problem)
            self._prewarm()
            self._roll_out()
        except _RefusedError as refused:
            self._found.refusal = refused.condition
            self._timers.append(_REFUSED_RETRY_SECONDS)
        self._report()
        return min(self._timers, default=None)

    def _scale(self) -> None:
        """The old pods follow `replicas` even while a new spec is held back."""
        deployment, replicas = self._found.deployment, self._resource.spec["replicas"]
        if deployment and deployment["spec"]["replicas"] != replicas:
            self._found.deployment = self._cluster.patch(
                "Deployment",
                self._namespace,
                self._resource.child_name,
                {"spec": {"replicas": replicas}},
            )

    def _prewarm(self) -> None:
        wanted = {pool["name"]: children.job(self._resource, pool) for pool in self._resource.pools}
        recorded = {
            pool["job"]: PoolResult.from_status(pool)
            for pool in self._resource.status.get("pools", ())
            if pool["state"] in prewarm.FINAL
        }
        jobs = {job["metadata"]["name"]: job for job in self._children("Job", children.PREWARM)}
        keep = {job["metadata"]["name"] for job in wanted.values()}
        # Only after its result is recorded, or a restart would make the Job again.
        keep -= {name for name, pool in recorded.items() if pool.reason == prewarm.NOT_SCHEDULED}
        for name, job in jobs.items():
            if name not in keep and self._resource.owns(job):
                self._cluster.delete("Job", self._namespace, name)
        for pool, job in wanted.items():
            name = job["metadata"]["name"]
            self._found.pools.append(recorded.get(name) or self._follow(pool, job, jobs.get(name)))

    def _follow(self, pool: str, wanted: Object, job: Object | None) -> PoolResult:
        name = wanted["metadata"]["name"]
        if job is None:
            job = self._write(wanted)
        elif not self._resource.owns(job):
            raise self._conflict("Job", name)
        selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
        job_pods = self._cluster.find("Pod", self._namespace, selector)
        limit = self._resource.spec["prewarm"]["schedulingTimeoutSeconds"]
        time_left = prewarm.scheduling_time_left(job, job_pods, limit, self._now)
        if time_left is not None and time_left > 0:
            self._timers.append(time_left)
        return PoolResult(pool, name, *prewarm.judge(job, job_pods, time_left))

    def _roll_out(self) -> None:
        if self._found.may_roll_out or self._found.deployment:
            self._own("Service", self._resource.child_name)
            self._write(children.service(self._resource))
        if self._found.may_roll_out:
            self._found.deployment = self._write(children.deployment(self._resource))
            self._found.serving_pods = self._children("Pod", children.SERVE)

    def _report(self) -> None:
        resource = self._resource
        conditions = status.conditions(resource, self._found)
        new = status.status(resource, self._found, conditions, self._now)
        if new == resource.status:
            return
        self._cluster.patch(names.KIND, self._namespace, f"{resource.name}/status", {"status": new})
        for kind in ("Prewarmed", "Progressing"):  # Ready only repeats the second
            if pods.condition(resource.body, kind).get("reason") != conditions[kind].reason:
                self._announce(conditions[kind])

    def _announce(self, condition: Condition) -> None:
        resource = self._resource
        _log.info(
            "%s/%s: %s: %s", self._namespace, resource.name, condition.reason, condition.message
        )
        subject = {
            field: resource.body["metadata"][field] for field in ("name", "namespace", "uid")
        }
        subject |= {"apiVersion": resource.body["apiVersion"], "kind": names.KIND}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": self._namespace, "generateName": f"{resource.child_name}-"},
            "involvedObject": subject,
            "type": "Warning" if condition.is_trouble else "Normal",
            "reason": condition.reason,
            "message": condition.message[:1024],
            "source": {"component": names.MANAGER},
            "firstTimestamp": self._now.isoformat(timespec="seconds"),
            "lastTimestamp": self._now.isoformat(timespec="seconds"),
        }
        try:
            self._cluster.create(event)
        except ApiError as error:
            _log.warning("could not record an event: %s", error)

    def _children(self, kind: str, role: str) -> list[Object]:
        selector = status.selector_text(self._resource.selector(role))
        return self._cluster.find(kind, self._namespace, selector)

    def _own(self, kind: str, name: str) -> Object | None:
        found = self._cluster.get(kind, self._namespace, name)
        if found and not self._resource.owns(found):
            raise self._conflict(kind, name)
        return found

    def _conflict(self, kind: str, name: str) -> _RefusedError:
        message = f"{kind} {name} exists and is not this resource's: delete it, or use another name"
        return _RefusedError("NameConflict", message)

    def _write(self, child: Object) -> Object:
        kind, name = child["kind"], child["metadata"]["name"]
        try:
            return self._cluster.create(child) if kind == "Job" else self._cluster.apply(child)
        except ApiError as error:
            # Server-side apply answers 500 to a field that the schema lacks.
            if error.status in (400, 403, 422) or "typed patch object" in str(error):
                reason = "Forbidden" if error.status == 403 else "InvalidSpec"
                raise _RefusedError(reason, f"Kubernetes refused {kind} {name}: {error}") from None
            raise
