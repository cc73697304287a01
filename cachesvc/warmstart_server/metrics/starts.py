"""The metrics of starts, from agents' reports. A label takes only values that we know."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from warmstart_core.formats.phases import PHASES, POD_PHASES
from warmstart_core.formats.report import WEIGHTS_SOURCES, Outcome, Report
from warmstart_core.util.errors import Reason

_BUCKETS = (5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 600, 900, 1800, 3600)
_MOST_MODELS, _MOST_BYTES = 64, 4 << 40
_PHASES = (*POD_PHASES, *PHASES)
_REASONS = (*Reason, "Other")


class StartMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._duration = Histogram(
            "warmstart_start_duration_seconds",
            "Cold-start latency: from a pod's creation, or else from launch, until vLLM is ready.",
            ["outcome"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self._phases = Counter(
            "warmstart_start_phase_seconds_total",
            "The time that starts spent in each phase.",
            ["outcome", "phase"],
            registry=registry,
        )
        self._reasons = Counter(
            "warmstart_start_reasons_total",
            "Starts, by the reason for their outcome.",
            ["reason"],
            registry=registry,
        )
        self._saved = Counter(
            "warmstart_start_saved_seconds_total",
            "The time that starts saved, each against its entry's own cold start.",
            registry=registry,
        )
        self._weights = Counter(
            "warmstart_start_weights_bytes_total",
            "The bytes of weights that agents gave to vLLM, by where they came from.",
            ["source"],
            registry=registry,
        )
        self._left_to_vllm = Counter(
            "warmstart_start_weights_misses_total",
            "Models that were to come from the cache, and that vLLM had to fetch itself.",
            registry=registry,
        )
        # Starts are rare, and Prometheus sees no increase in a series' first sample.
        for outcome in Outcome:
            self._duration.labels(outcome)
            for phase in _PHASES:
                self._phases.labels(outcome, phase)
        for reason in _REASONS:
            self._reasons.labels(reason)
        for source in WEIGHTS_SOURCES:
            self._weights.labels(source)

    def count(self, report: Report) -> None:
        if report.ready_seconds is not None:  # of a command that is no server, nothing says so
            self._duration.labels(report.outcome).observe(report.total_seconds)
        for phase, seconds in report.all_phases.items():
            self._phases.labels(report.outcome, phase if phase in _PHASES else "other").inc(seconds)
        self._reasons.labels(report.reason if report.reason in _REASONS else "Other").inc()
        self._saved.inc(report.saved_seconds or 0)
        for model in report.weights[:_MOST_MODELS]:
            self._left_to_vllm.inc(bool(model.message))
            for source in WEIGHTS_SOURCES:
                self._weights.labels(source).inc(min(model.bytes_from.get(source, 0), _MOST_BYTES))
