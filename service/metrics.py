"""Prometheus metrics. docs/operations.md lists them; their names are public."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from jumpflow.service.scheduler import Batch

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SIZES = tuple(2**power for power in range(16))


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector("jumpflow", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "jumpflow", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "jumpflow", registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "jumpflow", registry=registry, buckets=buckets)

        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.request_seconds = histogram("request_seconds", "From arrival to reply.", SECONDS, "route")
        self.queue_depth = gauge("queue_depth", "Requests waiting for the engine or running on it.")
        self.queue_seconds = histogram("queue_seconds", "Wait for a first pass.", SECONDS, "model", "kind")
        self.batch_seconds = histogram("batch_seconds", "Time of one batch.", SECONDS, "model", "kind")
        self.batch_size = histogram("batch_size", "Sequences in one batch.", SIZES, "model", "kind")
        self.batch_tokens = histogram("batch_tokens", "Tokens in one batch.", SIZES, "model", "kind")
        self.passes = counter("passes", "Euler steps that needed the denoiser, summed over samples.", "model")
        self.passes_skipped = counter("passes_skipped", "Euler steps in which nothing jumped.", "model")
        self.tokens = counter("tokens", "Tokens sampled or scored.", "model", "kind")
        self.model_info = gauge("model_info", "1 for each model served.", "model", "revision", "precision")

    def count_pass(self, batch: Batch, seconds: float, waits: list[float]) -> None:
        labels = batch.lane.model, batch.lane.kind
        self.batch_seconds.labels(*labels).observe(seconds)
        self.batch_size.labels(*labels).observe(batch.rows)
        self.batch_tokens.labels(*labels).observe(batch.tokens)
        for wait in waits:
            self.queue_seconds.labels(*labels).observe(wait)
