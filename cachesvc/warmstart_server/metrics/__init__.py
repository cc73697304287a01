"""The service's metrics. No label holds a key or a namespace, so their number is bounded."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
)

from warmstart_server.metrics.starts import StartMetrics


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.starts = StartMetrics(self.registry)
        self.lookups = self._counter(
            "lookups", "Look-ups by launch key.", "result", "index", "store", "absent", "error"
        )
        self.blob_bytes = self._counter(
            "blob_bytes", "Bytes of blobs transferred.", "direction", "sent", "received"
        )
        self.errors = self._counter(
            "errors", "Failed calls to a back end.", "backend", "store", "index", "kubernetes"
        )
        self.rejections = self._counter(
            "rejected_entries", "Altered or misplaced entries met.", "source", "store", "index"
        )
        self.refusals = self._counter(
            "refused_requests", "Requests refused.", "reason", "AccessDenied", "LimitExceeded"
        )
        self.evictions = self._counter(
            "evictions", "Entries removed.", "why", "age", "size", "superseded", "abandoned"
        )
        self.stored_entries = self._gauge("stored_entries", "Entries, after the last retention.")
        self.stored_bytes = self._gauge(
            "stored_bytes", "The size of the entries, after the last retention."
        )
        self.stored_weights_bytes = self._gauge(
            "stored_weights_bytes", "The part of that size which is weights."
        )
        self.of_the_store = (self.stored_entries, self.stored_bytes, self.stored_weights_bytes)
        self.unknown_key_entries = self._gauge(
            "unknown_key_entries", "Current entries whose signing key the service does not have."
        )
        self.publishes = self._counter("publishes", "Entries published.")
        self.quarantines = self._counter("quarantines", "Entries and launch keys quarantined.")

    def _gauge(self, name: str, help: str) -> Gauge:
        gauge = Gauge(f"warmstart_cache_{name}", help, registry=self.registry)
        gauge.set(float("nan"))  # not yet known
        return gauge

    def _counter(self, name: str, help: str, label: str = "", *values: str) -> Counter:
        labels = [label] if label else []
        counter = Counter(f"warmstart_cache_{name}_total", help, labels, registry=self.registry)
        for value in values:  # so that a rate is defined before the first event
            counter.labels(value)
        return counter
