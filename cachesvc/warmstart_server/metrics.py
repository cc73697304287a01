"""The service's metrics. No label holds a key or a namespace, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.lookups = self._counter(
            "lookups", "Look-ups by launch key.", "result", "index", "store", "absent", "error"
        )
        self.blob_bytes = self._counter(
            "blob_bytes", "Bytes of blobs transferred.", "direction", "sent", "received"
        )
        self.errors = self._counter(
            "errors", "Failed calls to a back end.", "backend", "store", "index"
        )
        self.publishes = self._counter("publishes", "Entries published.")
        self.quarantines = self._counter("quarantines", "Entries quarantined.")

    def _counter(self, name: str, help: str, label: str = "", *values: str) -> Counter:
        labels = [label] if label else []
        counter = Counter(f"warmstart_cache_{name}_total", help, labels, registry=self.registry)
        for value in values:  # so that a rate is defined before the first event
            counter.labels(value)
        return counter
