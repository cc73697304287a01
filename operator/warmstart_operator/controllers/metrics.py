"""The operator's metrics. A resource's own series come from its status, and go when it does."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from warmstart_core.formats.phases import PHASES, POD_PHASES
from warmstart_core.formats.report import Outcome, Report
from warmstart_operator.kube.work_queue import Key
from warmstart_operator.model import names
from warmstart_operator.model.job_result import ENDINGS, PoolResult
from warmstart_operator.model.pod_phases import moment
from warmstart_operator.model.spec import Object
from warmstart_operator.model.starts import Start

_PREWARM_BUCKETS = (30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 3600, 7200)
_RECONCILE_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
# Not `namespace`, which Prometheus gives to the operator's own.
_RESOURCE = ["resource_namespace", "resource"]
_OF_STARTS = {
    "starts": "The starts of the resource's pods.",
    "start_seconds": "The time that they took, from each pod's creation.",
    "start_saved_seconds": "The time that they saved.",
}
_OF_GPUS = {
    "saved": "The time that the starts of the resource's pods saved, times their GPUs.",
    "prewarm": "The time that its prewarms' pods ran, times their GPUs. Hooks count too.",
}
_ROLLOUTS = {"previousStart": "before", "lastStart": "after"}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._resources = _Resources()
        self._failing: set[Key] = set()
        ProcessCollector(registry=registry)
        registry.register(self._resources)
        self.pods = _Pods()
        registry.register(self.pods)
        self.queued = Gauge(
            "warmstart_prewarms_queued", "Prewarms that wait for their turn.", registry=registry
        )
        self._prewarms = Counter(
            "warmstart_prewarms_total",
            "Prewarm Jobs that have ended.",
            ["state", "reason"],
            registry=registry,
        )
        self._prewarm_duration = Histogram(
            "warmstart_prewarm_duration_seconds",
            "From a Job's creation to its end, waiting for a node included.",
            ["state"],
            buckets=_PREWARM_BUCKETS,
            registry=registry,
        )
        self._reconciles = Counter(
            "warmstart_operator_reconciles_total", "Reconciles.", ["result"], registry=registry
        )
        self._reconcile_duration = Histogram(
            "warmstart_operator_reconcile_duration_seconds",
            "The time that a reconcile takes.",
            buckets=_RECONCILE_BUCKETS,
            registry=registry,
        )
        Gauge(
            "warmstart_operator_failing_resources",
            "Resources whose last reconcile failed.",
            registry=registry,
        ).set_function(lambda: len(self._failing))
        for result in ("ok", "error"):  # so that a rate is defined before the first event
            self._reconciles.labels(result)
        for reason, state in ENDINGS.items():
            self._prewarms.labels(state, reason)
            self._prewarm_duration.labels(state)

    def reconciling(self, key: Key, reconcile: Callable[[], float | None]) -> float | None:
        began = time.monotonic()
        try:
            delay = reconcile()
        except Exception:
            self._reconciles.labels("error").inc()
            self._failing.add(key)
            raise
        finally:
            self._reconcile_duration.observe(time.monotonic() - began)
        self._reconciles.labels("ok").inc()
        self._failing.discard(key)
        return delay

    def count_prewarm(self, result: PoolResult, seconds: float) -> None:
        self._prewarms.labels(result.state, result.reason).inc()
        self._prewarm_duration.labels(result.state).observe(seconds)

    def count_start(self, key: Key, start: Start) -> None:
        report = start.report
        amounts = (1, report.total_seconds, report.saved_seconds or 0)
        for name, amount in zip(_OF_STARTS, amounts, strict=True):
            self._resources.starts[key].totals[name, report.outcome] += amount
        self._resources.gpu_seconds[key]["saved"] += start.gpus * (report.saved_seconds or 0)

    def count_spent(self, key: Key, gpu_seconds: float) -> None:
        self._resources.gpu_seconds[key]["prewarm"] += gpu_seconds

    def show(self, key: Key, status: Object, model: str) -> None:
        if key not in self._resources.starts or self._resources.starts[key].model != model:
            self._resources.starts[key] = _Starts(model)
        shown = ("conditions", *_ROLLOUTS)
        self._resources.statuses[key] = {name: status[name] for name in shown if name in status}

    def forget(self, key: Key) -> None:
        self._resources.statuses.pop(key, None)
        self._resources.starts.pop(key, None)
        self._resources.gpu_seconds.pop(key, None)

    def forget_all(self) -> None:
        for key in self.shown():
            self.forget(key)
        self._failing.clear()

    def shown(self) -> list[Key]:
        return list(self._resources.statuses.copy())


@dataclass
class _Starts:
    model: str
    totals: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))


class _Pods(Collector):
    def __init__(self) -> None:
        self.counts: Callable[[], Mapping[tuple[str, str], int]] = dict
        self.under_way: Callable[[], Iterable[tuple[Key, Report]]] = tuple

    def collect(self) -> Iterator[GaugeMetricFamily]:
        starting = GaugeMetricFamily(
            "warmstart_starting_pod_phase_seconds",
            "For how long a pod that is still starting has been in its present phase.",
            labels=["resource_namespace", "starting_pod", "outcome", "phase"],
        )
        for key, report in self.under_way():
            phase = report.phase if report.phase in PHASES else "other"
            starting.add_metric([*key, report.outcome, phase], time.time() - moment(report.time))
        yield starting
        pods = GaugeMetricFamily(
            "warmstart_labelled_pods",
            "Labelled pods, by the outcome of their last start, or as starting or unreported.",
            labels=["resource_namespace", "outcome"],
        )
        for labels, count in self.counts().items():
            pods.add_metric(labels, count)
        yield pods


class _Resources(Collector):
    def __init__(self) -> None:
        self.statuses: dict[Key, Object] = {}
        self.starts: dict[Key, _Starts] = {}
        self.gpu_seconds: dict[Key, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def collect(self) -> Iterator[Metric]:
        for name, about in _OF_STARTS.items():
            labels = [*_RESOURCE, "model", "outcome"]
            family = CounterMetricFamily(f"warmstart_resource_{name}", about, labels=labels)
            for key, starts in self.starts.copy().items():
                for outcome in Outcome:  # all, so that the first start shows as an increase
                    total = starts.totals.get((name, outcome), 0)
                    family.add_metric([*_named(key), starts.model, outcome], total)
            yield family
        for name, about in _OF_GPUS.items():
            family = CounterMetricFamily(
                f"warmstart_resource_{name}_gpu_seconds", about, labels=_RESOURCE
            )
            for key in self.statuses.copy():
                family.add_metric(_named(key), self.gpu_seconds.get(key, {}).get(name, 0))
            yield family
        conditions = GaugeMetricFamily(
            "warmstart_resource_condition",
            "1 if the resource's condition is true, and 0 if it is not.",
            labels=[*_RESOURCE, "type", "reason"],
        )
        phases = GaugeMetricFamily(
            "warmstart_resource_start_phase_seconds",
            "The phases of the resource's last start before its latest rollout, and after it.",
            labels=[*_RESOURCE, "rollout", "phase"],
        )
        for key, status in self.statuses.copy().items():
            for one in status.get("conditions", ()):
                conditions.add_metric(
                    [*_named(key), one["type"], one["reason"]], one["status"] == "True"
                )
            for name, rollout in _ROLLOUTS.items():
                for phase, seconds in status.get(name, {}).get("phases", {}).items():
                    if phase in (*POD_PHASES, *PHASES):
                        phases.add_metric([*_named(key), rollout, phase], seconds)
        yield from (conditions, phases)


def _named(key: Key) -> list[str]:
    return [key[0], key[1].removeprefix(names.WORKLOAD_PREFIX)]
