"""The lease, and the follower of pods when Kubernetes refuses writes or loses events."""

import copy
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from warmstart_operator.controllers.labelled_pods import LabelledPods
from warmstart_operator.kube import lease
from warmstart_operator.kube.client import ApiError


class Leases:
    def __init__(self):
        self.stored, self.is_away = None, False

    def get(self, *_):
        if self.is_away:
            raise OSError("away")
        return copy.deepcopy(self.stored)

    def create(self, item):
        self.stored = item | {"metadata": {"resourceVersion": "0"}}

    def set_if_unchanged(self, item, values):
        self.stored["spec"] = values.get("/spec") or {"holderIdentity": ""}
        self.stored["metadata"]["resourceVersion"] += "0"


def test_the_holder_stops_before_another_begins_and_leaving_hands_over_at_once(monkeypatch):
    clock, cluster, replicas = SimpleNamespace(now=0), Leases(), []
    monkeypatch.setattr(lease, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for name in "ab":
        monkeypatch.setattr(lease.socket, "gethostname", lambda name=name: name)
        replicas.append(lease.Lease(cluster, ("warmstart", "operator")))
    a, b = replicas
    a.look()
    held = []
    for clock.now in range(15):  # as if the first had hung
        b.look()
        held.append((a.is_held(), b.is_held()))
    assert held == [(True, False)] * 9 + [(False, False)] * 4 + [(False, True)] * 2
    a.look()
    assert not a.is_held()
    b.leave()
    a.look()
    assert (a.is_held(), b.is_held()) == (True, False)
    a.when_lost.append(lost := Mock())
    cluster.is_away, clock.now = True, 60
    with pytest.raises(OSError, match="away"):
        a.look()
    assert lost.call_count == 1


def test_an_outcome_is_written_though_writes_are_refused_and_a_lost_pod_is_forgotten():
    cluster, arrivals, now = Mock(), Mock(), datetime.now(UTC).isoformat(timespec="seconds")
    report = {"version": 1, "outcome": "hit", "ready_seconds": 1, "time": now, "phase": "download"}
    pods = LabelledPods(cluster, Mock(call=lambda *_: report), bool, arrivals, Mock(), int)
    pods.queue = Mock()
    status = {"name": "a", "restartCount": 1, "state": {"running": {"startedAt": now}}}
    pods.note(
        {
            "kind": "Pod",
            "metadata": {"namespace": "team", "name": "p", "uid": "1"},
            "spec": {"containers": [{"name": "a"}], "volumes": [{"name": "warmstart-agent"}]},
            "status": {"containerStatuses": [status]},
        },
        False,
    )
    assert pods.follow("team", "p")
    assert cluster.annotate.call_args.args[1] == {"warmstart.dev/progress": "hit: download"}
    assert [one.phase for _, one in pods.under_way()] == ["download"]

    del report["phase"]
    cluster.annotate.side_effect = [ApiError(429, "later"), None]
    with pytest.raises(ApiError):
        pods.follow("team", "p")
    assert pods.follow("team", "p") is None
    assert cluster.annotate.call_args.args[1]["warmstart.dev/outcome"] == "hit"
    assert (arrivals.add.call_count, pods.counts()) == (1, {("team", "hit"): 1})
    pods.keep_only(set(), listed_at=float("inf"))
    assert not pods.counts()
