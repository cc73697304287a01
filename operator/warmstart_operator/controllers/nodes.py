"""The nodes that have any of the labels which tell kinds of hardware apart."""

from collections.abc import Callable

from warmstart_core.util.periodic import Periodic
from warmstart_operator.kube.client import Cluster
from warmstart_operator.model.hardware import Node, described
from warmstart_operator.model.spec import Object

_LOOK_SECONDS = 20


class Nodes:
    def __init__(
        self,
        cluster: Cluster,
        labels: list[str],
        is_wanted: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self._cluster, self._labels, self._is_wanted, self._changed = (
            cluster,
            labels,
            is_wanted,
            changed,
        )
        self.known: list[Node] | None = None  # until the first listing
        self.loop = Periodic("listing the nodes", self._look, _LOOK_SECONDS)

    def _look(self) -> None:
        if not (self._labels and self._is_wanted()):
            self.known = None
            return
        found: list[Node] = []
        for at, label in enumerate(self._labels):  # a selector has no "or"
            selector = ",".join([label, *(f"!{earlier}" for earlier in self._labels[:at])])
            found += map(self._node, self._cluster.find("Node", "", label_selector=selector))
        before, self.known = self.known, found
        if before is None or not _sorts(found) <= _sorts(before):
            self._changed()

    def _node(self, node: Object) -> Node:
        labels = node["metadata"]["labels"]
        kind = {label: labels[label] for label in self._labels if label in labels}
        return Node(node["metadata"]["name"], labels, node["spec"].get("taints", []), kind)


def _sorts(nodes: list[Node]) -> set[tuple[str, ...]]:
    return {
        (described(node.kind), *sorted(taint["key"] for taint in node.taints)) for node in nodes
    }
