"""The webhook's certificate, which replicas share through a Secret and publish.

The chart renders neither, so that it is the same at every render. A sync may drop both.
"""

import base64
from datetime import UTC, datetime

from warmstart_core.util.periodic import Periodic
from warmstart_net.certificates import Pair, current_ca, current_server
from warmstart_net.tls import Certificate
from warmstart_operator.controllers.replica_label import LEADER, STANDBY
from warmstart_operator.kube.client import Cluster

_FIELD = "ca.pem"
_LOOK_SECONDS = 10


class WebhookCertificate:
    def __init__(self, cluster: Cluster, home: str, chart: str) -> None:
        self._cluster, self._home, self._chart = cluster, home, chart
        self._ca: Pair | None = None
        self._server: Pair | None = None
        self.served = Certificate()
        self.loop = Periodic("keeping the webhook's certificate", self.keep, _LOOK_SECONDS)

    def keep(self) -> None:
        now, name = datetime.now(UTC), f"{self._chart}-operator"
        secret = self._cluster.get("Secret", self._home, name)
        stored = base64.b64decode((secret or {}).get("data", {}).get(_FIELD, ""))
        ca = current_ca(Pair.read(stored) if stored else self._ca, now)
        if secret and ca.pem != stored:
            self._cluster.set_if_unchanged(
                secret, {"/data": {_FIELD: base64.b64encode(ca.pem).decode()}}
            )
        self._ca = ca
        hosts = [f"{self._chart}-{one}.{self._home}.svc" for one in ("operator", LEADER, STANDBY)]
        self._server = current_server(self._server, ca, hosts, now)
        self.served.load(self._server.pem)
        self._publish(base64.b64encode(ca.public_pem).decode())

    def _publish(self, bundle: str) -> None:
        found = self._cluster.get("MutatingWebhookConfiguration", "", f"{self._chart}.{self._home}")
        webhooks = enumerate(found["webhooks"] if found else ())
        stale = [at for at, one in webhooks if one["clientConfig"].get("caBundle") != bundle]
        if found and stale:
            self._cluster.set(
                found, {f"/webhooks/{at}/clientConfig/caBundle": bundle for at in stale}
            )
