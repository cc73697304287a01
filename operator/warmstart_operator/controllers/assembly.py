"""Putting the operator's parts together. Every replica watches and admits; one reconciles."""

import logging
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from itertools import chain

from warmstart_core.store.http import HttpClient
from warmstart_operator.controllers.arrivals import Arrivals
from warmstart_operator.controllers.cache_watch import CacheWatch
from warmstart_operator.controllers.copies import Copier
from warmstart_operator.controllers.labelled_pods import LabelledPods
from warmstart_operator.controllers.metrics import Metrics
from warmstart_operator.controllers.nodes import Nodes
from warmstart_operator.controllers.pins import Pinner
from warmstart_operator.controllers.pod_follower import PodFollower
from warmstart_operator.controllers.reconciler import Reconciler
from warmstart_operator.controllers.replica_label import ReplicaLabel
from warmstart_operator.controllers.spending import Spending
from warmstart_operator.controllers.start_reports import StartReports
from warmstart_operator.controllers.turns import Claim, Turns
from warmstart_operator.controllers.upkeep import Fleet
from warmstart_operator.controllers.webhook import Injector
from warmstart_operator.controllers.webhook_certificate import WebhookCertificate
from warmstart_operator.controllers.workloads import Workloads
from warmstart_operator.kube.admission import serve_admission
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.kube.lease import Lease
from warmstart_operator.kube.watch import Watchers
from warmstart_operator.kube.work_queue import Key, WorkQueue
from warmstart_operator.manifests.children import PREWARM
from warmstart_operator.model import job_result, names
from warmstart_operator.model.resource import Settings
from warmstart_operator.model.spec import Object

_PAUSE_SECONDS = 1
_DRAIN_SECONDS = 5  # the API server calls a pod that is ending until it hears of that

_log = logging.getLogger(__name__)


class Operator:
    def __init__(
        self,
        cluster: Cluster,
        client: HttpClient,
        settings: Settings,
        namespaces: list[str],
        lease: Lease,
        ca: Copier | None,
    ) -> None:
        self._cluster, self._client, self._settings = cluster, client, settings
        self._namespaces, self._lease, self._ca = namespaces, lease, ca
        self.metrics, self._arrivals = Metrics(), Arrivals(self._wake)
        self._queue = WorkQueue(lambda *key: self._reconciler(*key), lease.is_held)
        self._workloads = Workloads(self._queue.wake)
        self._pinner = Pinner(cluster, client, namespaces, lease.is_held)
        self._starts = StartReports(cluster, client, lease.is_held, self._arrivals)
        self._spending = Spending(self.metrics.count_spent, lease.is_held)
        self._followers: list[PodFollower] = [self._starts]
        self._injector: Injector | None = None
        self._labelled_seen: Callable[[Object, bool], None] | None = None

    def inject(self, home: str, chart: str, port: int, agent_files: dict[str, bytes]) -> None:
        """Starts the webhook, and follows the pods that it changes."""
        cluster, is_held = self._cluster, self._lease.is_held
        fields = {
            "binaryData": {name: b64encode(agent_files[name]).decode() for name in agent_files}
        }
        (agent := Copier(cluster, f"{chart}-agent", lambda: fields)).start()
        pods = LabelledPods(
            cluster, self._client, is_held, self._arrivals, self._workloads, self._pinner.loop.wake
        )
        self._followers.append(pods)
        self._pinner.listed_pods = pods.keep_only
        self.metrics.pods.counts = lambda: pods.counts() if is_held() else {}
        for copier in (copiers := [agent, *filter(None, [self._ca])]):
            copier.needed_in = lambda: pods.namespaces() if is_held() else set()

        def labelled_seen(item: Object, is_gone: bool) -> None:
            self._workloads.note(item, is_gone)
            if item["kind"] == "Pod":
                is_serving = item["metadata"]["labels"].get(names.INJECT_LABEL) == "true"
                if is_serving:
                    pods.note(item, is_gone)
                elif names.OWNER_ANNOTATION not in item["metadata"].get("annotations", {}):
                    self._spending.note(item, is_gone)

        self._labelled_seen, self._injector = (
            labelled_seen,
            Injector(self._settings, agent, copiers),
        )
        certificate = WebhookCertificate(cluster, home, chart)
        _until_it_works("the webhook's certificate", certificate.keep)
        certificate.loop.start()
        ReplicaLabel(cluster, home, self._lease).loop.start()
        serve_admission(port, certificate.served, self._injector.review)

    def run(self, most_prewarms: int, node_labels: list[str], health: str | None) -> None:
        """Until a signal."""
        cluster, lease, metrics = self._cluster, self._lease, self.metrics
        cache_watch, turns = (
            CacheWatch(self._client, self._wake),
            Turns(most_prewarms, self._wake, self._running_jobs),
        )
        nodes = Nodes(cluster, node_labels, lease.is_held, self._wake_all)
        fleet = Fleet(
            cluster, {}, self._arrivals, cache_watch, turns, nodes, metrics, self._settings
        )
        self._reconciler = Reconciler(fleet, self._workloads, self._ca)
        metrics.queued.set_function(turns.queued)
        metrics.pods.under_way = lambda: chain(
            *(one.under_way() for one in self._followers if lease.is_held())
        )
        queues = [self._queue, *(one.queue for one in self._followers)]
        lease.when_lost += [
            self._wake_all,
            metrics.forget_all,
            cache_watch.forget_all,
            turns.forget_all,
        ]
        lease.when_won += [turns.forget_all, self._pinner.loop.wake, nodes.loop.wake]
        lease.when_won += [one.resume for one in queues]
        place = self._namespaces[0] if self._namespaces else ""
        _until_it_works("the CRD", lambda: self._need_crd(place))
        if not (has_workloads := cluster.serves(names.WORKLOAD_KIND, place)):
            _log.warning("labelled workloads get no status until: kubectl apply -f crds/")
        nodes.loop.wake()
        for part in (self._pinner.loop, cache_watch.loop, nodes.loop, lease):
            part.start()
        seen = (self._child_seen, self._resource_seen, self._labelled_seen)
        try:
            Watchers(self._queue, fleet.child_index, *seen, has_workloads).run(
                self._namespaces, health
            )
        finally:
            lease.leave()
        if self._injector:
            time.sleep(_DRAIN_SECONDS)

    def _need_crd(self, namespace: str) -> None:
        """kopf looks for it once, and would then watch nothing for good."""
        if not self._cluster.serves(names.KIND, namespace):
            raise LookupError("kubectl apply -f crds/")

    def _wake(self, owner: Key) -> None:
        self._queue.wake_from_thread(owner)

    def _wake_all(self) -> None:
        for owner in self.metrics.shown():
            self._wake(owner)

    def _child_seen(self, child: Object, is_gone: bool) -> None:
        self._starts.note(child, is_gone)
        self._spending.note(child, is_gone)

    def _resource_seen(self, resource: Object, is_gone: bool) -> None:
        self._pinner.loop.wake()
        if self._injector:
            self._injector.note(resource, is_gone)

    def _running_jobs(self) -> Iterator[Claim]:
        selector = f"{names.MANAGED_BY_LABEL}={names.MANAGER},{names.ROLE_LABEL}={PREWARM}"
        for namespace in self._namespaces or [""]:
            try:
                found = list(self._cluster.find("Job", namespace, label_selector=selector))
            except ApiError as error:
                if error.status != 403:  # a namespace that was deleted took our Role with it
                    raise
                continue
            for job in found:
                metadata = job["metadata"]
                owner = metadata.get("annotations", {}).get(names.OWNER_ANNOTATION)
                if owner and not job_result.is_over(job):
                    self._wake(key := (metadata["namespace"], owner))
                    yield Claim(key, metadata["name"])


def _until_it_works(what: str, step: Callable[[], None]) -> None:
    while True:
        try:
            return step()
        except Exception as error:  # to exit would cost minutes of the kubelet's back-off
            _log.warning("waiting for %s: %s", what, error)
        time.sleep(_PAUSE_SECONDS)
