"""The label by which the API server can call each replica's webhook, when the other has died."""

from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import Cluster
from warmstart_operator.kube.lease import Lease
from warmstart_operator.model import names

LEADER, STANDBY = "leader", "standby"  # the chart has a Service for each

_LOOK_SECONDS = 2


class ReplicaLabel:
    def __init__(self, cluster: Cluster, home: str, lease: Lease) -> None:
        self._cluster, self._home, self._lease = cluster, home, lease
        self._written = ""  # a container that restarts finds its forerunner's
        self.loop = Periodic("labelling this replica", self._keep, _LOOK_SECONDS)

    def _keep(self) -> None:
        if (role := LEADER if self._lease.is_held() else STANDBY) != self._written:
            if pod := self._cluster.get("Pod", self._home, self._lease.identity):
                self._cluster.annotate(pod, {names.REPLICA_LABEL: role}, "labels")
            self._written = role
