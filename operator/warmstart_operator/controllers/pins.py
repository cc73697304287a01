"""Telling the cache service whose entries it must keep.

A pod shows the holder id of its revision or its workload, and the service notes which entries each
holder has used. So the operator need not know launch keys, which depend on the nodes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from warmstart_core.store.http import HttpClient
from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import ApiError, Cluster
from warmstart_operator.model import names
from warmstart_operator.model.pod_status import has_ended, holder_of
from warmstart_operator.model.spec import Object
from warmstart_operator.model.state import SavedState

_PAUSE_SECONDS = 2  # changes come in bursts
_PAUSE_FACTOR = 10  # with many resources, listing them takes at most a tenth of the time
_RETRY_SECONDS = 15
_REPEAT_SECONDS = 600  # the store may have been emptied
_ANSWER_SECONDS = 30


class Pinner:
    def __init__(
        self,
        cluster: Cluster,
        client: HttpClient,
        namespaces: list[str],
        is_ours: Callable[[], bool],
    ) -> None:
        self._is_ours = is_ours
        self.listed_pods: Callable[[set[str], float], None] = lambda *_: (
            None
        )  # their UIDs, and when
        self._cluster, self._client, self._namespaces = cluster, client, namespaces
        self._sent: dict[str, list[str]] | None = None
        self._sent_at = 0.0
        self.loop = Periodic("pinning entries", self._send, _REPEAT_SECONDS, _RETRY_SECONDS)
        self.loop.wake()  # the last resource may have gone while we were away

    def _send(self) -> None:
        if not self._is_ours():
            self._sent = None
            return
        began, listed_at, uids = time.monotonic(), time.time(), set[str]()
        pins = self._pins(self._sent or {}, uids)
        self.listed_pods(uids, listed_at)
        listing_seconds = time.monotonic() - began
        if pins != self._sent or began - self._sent_at >= _REPEAT_SECONDS:
            self._client.call("PUT", "pins", pins, _ANSWER_SECONDS)
            self._sent, self._sent_at = pins, began
        time.sleep(max(_PAUSE_SECONDS, _PAUSE_FACTOR * listing_seconds))

    def _pins(self, before: dict[str, list[str]], uids: set[str]) -> dict[str, list[str]]:
        """From a whole listing, never from the watch: a pin left out lets its entries go."""
        pins: dict[str, list[str]] = defaultdict(list)
        for namespace in self._namespaces or [""]:
            try:
                for body in self._resources(namespace):
                    metadata = body["metadata"]
                    holders = (
                        h
                        for one in SavedState.of(body).revisions
                        for h in one.holders(metadata["uid"])
                    )
                    pins[metadata["namespace"]] += sorted(holders)
                for pod in self._cluster.find("Pod", namespace, label_selector=names.INJECT_LABEL):
                    uids.add(pod["metadata"]["uid"])
                    holder, own = holder_of(pod), pins[pod["metadata"]["namespace"]]
                    if holder and holder not in own and not has_ended(pod):
                        own.append(holder)
            except ApiError as error:
                if not namespace or error.status != 403:
                    raise
                # A namespace that was deleted took our Role with it, and must not stop the others.
                pins[namespace] = before.get(namespace, [])
        return {namespace: sorted(set(holders)) for namespace, holders in pins.items() if holders}

    def _resources(self, namespace: str) -> Iterator[Object]:
        yield from self._cluster.find(names.KIND, namespace)
        if self._cluster.serves(names.WORKLOAD_KIND, namespace):
            yield from self._cluster.find(names.WORKLOAD_KIND, namespace)
