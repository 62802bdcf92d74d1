"""Prometheus metrics. docs/monitoring.md lists them; their names are public."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jumpflow.models.sequences import Floats
from jumpflow.service.scheduler import Batch

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SIZES = tuple(2**power for power in range(16))
PERCENTILES = (1, 5, *range(10, 101, 10), np.inf)

# rate() cannot see a series' first step, so the series that alerts and panels read begin at zero.
WORK_ROUTES = ("/sample", "/loglik")
STATUSES = (200, 429, 499, 500, 503, 504)
REFUSALS = ("overloaded", "not_ready", "deadline", "unauthorized", "internal")
RELOADS = ("loaded", "failed", "removed")


class Percentiles(Collector):
    """A histogram that takes a whole array at once; the library's takes one value a call."""

    def __init__(self) -> None:
        # For each model, the count at or under each bound, then the sum.
        self.totals: dict[str, Floats] = defaultdict(lambda: np.zeros(len(PERCENTILES) + 1))

    def observe(self, model: str, values: Floats) -> None:
        values = np.sort(values[np.isfinite(values)])
        self.totals[model] += np.append(values.searchsorted(PERCENTILES, "right"), values.sum())

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily("jumpflow_percentile", "Of each sequence scored.", labels=["model"])
        for model, totals in list(self.totals.items()):
            *counts, total = totals.tolist()
            family.add_metric(
                [model], list(zip(map(floatToGoString, PERCENTILES), counts, strict=True)), total
            )
        yield family


class GpuMemory(Collector):
    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "jumpflow_gpu_memory_bytes", "Of each GPU in use.", labels=["gpu", "state"]
        )
        # Asking any more of a process that has not started CUDA would start it.
        for gpu in range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []:
            if reserved := torch.cuda.memory_reserved(gpu):
                family.add_metric([str(gpu), "allocated"], torch.cuda.memory_allocated(gpu))
                family.add_metric([str(gpu), "reserved"], reserved)
                family.add_metric([str(gpu), "total"], torch.cuda.get_device_properties(gpu).total_memory)
        yield family


@dataclass
class SideBySide(Collector):
    """Several replicas' metrics, told apart by `instance`. A sum would fall whenever one of them ended."""

    replicas: Mapping[str, Sequence[Metric]]

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for replica, families in self.replicas.items():
            for family in families:
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, sample.labels | {"instance": replica}, sample.value)
        return merged.values()


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self.percentiles = Percentiles()
        registry.register(self.percentiles)
        registry.register(GpuMemory())
        ProcessCollector("jumpflow", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "jumpflow", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "jumpflow", registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, "jumpflow", registry=registry, buckets=buckets)

        self.ready = gauge("ready", "1 while /ready says yes.")
        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.request_seconds = histogram("request_seconds", "From arrival to reply.", SECONDS, "route")
        self.refusals = counter("refusals", "Error replies, by their code.", "code")
        self.streams = gauge("streams", "Streamed replies that are open.")
        self.queue_depth = gauge("queue_depth", "Requests admitted and not yet ended.")
        self.queue_cost = gauge("queue_cost", "Multiplications admitted and not yet ended.")
        self.queue_budget = gauge("queue_budget", "The multiplications past which requests are refused.")
        self.queue_seconds = histogram("queue_seconds", "Wait for a first pass.", SECONDS, "model", "kind")
        self.batch_seconds = histogram("batch_seconds", "Time of one batch.", SECONDS, "model", "kind")
        self.batch_size = histogram("batch_size", "Sequences in one batch.", SIZES, "model", "kind")
        self.batch_tokens = histogram("batch_tokens", "Tokens in one batch.", SIZES, "model", "kind")
        self.batch_room = counter("batch_room_tokens", "Tokens that batches had room for.", "model", "kind")
        self.passes = counter("passes", "Euler steps that needed the denoiser, summed over samples.", "model")
        self.passes_skipped = counter("passes_skipped", "Euler steps in which nothing jumped.", "model")
        self.tokens = counter("tokens", "Tokens sampled or scored.", "model", "kind")
        self.model_info = gauge("model_info", "1 for each model served.", "model", "revision", "precision")
        self.reloads = counter("reloads", "Changes seen in the served files.", "outcome")
        self.bad_checkpoints = gauge("bad_checkpoints", "Served files that cannot be loaded.")

        for route, status in product(WORK_ROUTES, STATUSES):
            self.requests.labels(route, status)
        for route in WORK_ROUTES:
            self.request_seconds.labels(route)
        for code in REFUSALS:
            self.refusals.labels(code)
        for outcome in RELOADS:
            self.reloads.labels(outcome)

    def list_models(self, models: Iterable[tuple[str, str, str]]) -> None:
        """Say what is served now: each model's name, revision and precision."""
        self.model_info.clear()
        for name, revision, precision in models:
            self.model_info.labels(name, revision, precision).set(1)
            self.passes.labels(name)
            self.passes_skipped.labels(name)
            self.count_percentiles(name, np.empty(0))

    def count_pass(self, batch: Batch, seconds: float, waits: list[float]) -> None:
        labels = batch.lane.model, batch.lane.kind
        self.batch_seconds.labels(*labels).observe(seconds)
        self.batch_size.labels(*labels).observe(batch.rows)
        self.batch_tokens.labels(*labels).observe(batch.tokens)
        self.batch_room.labels(*labels).inc(max(batch.lane.budget, batch.tokens))
        for wait in waits:
            self.queue_seconds.labels(*labels).observe(wait)

    def count_percentiles(self, model: str, percentiles: Floats) -> None:
        self.percentiles.observe(model, percentiles)
