"""A model made ready to serve, and the jobs that it gives the engine."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from jumpflow.models.bound import Estimate
from jumpflow.models.denoiser import Denoiser
from jumpflow.models.devices import has_bfloat16
from jumpflow.models.errors import InputError
from jumpflow.models.flow_sampler import FlowSampler
from jumpflow.models.graphs import Bucketed
from jumpflow.models.model import Model
from jumpflow.models.plan import expected_passes
from jumpflow.models.randomness import Keys, sample_keys, uniforms
from jumpflow.models.runs import Options, Run, cut_into_runs
from jumpflow.models.runtime import accelerate
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length
from jumpflow.schemas import ModelInfo
from jumpflow.service.jobs import Drawn, Scoring, bound, chain, score, step
from jumpflow.service.scheduler import Job, Lane
from jumpflow.service.settings import Settings

PIECES_IN_A_PASS = 2  # a large request is cut so that a pass has room for others beside it
MOST_CACHED = 8  # token budgets, in the key-value caches of one pass


def token_budget(token_cost: int, device: torch.device) -> int:
    """Enough tokens for a pass to run at full speed, and few enough for it to end soon."""
    multiplications, least, most = (4e9, 256, 1024) if device.type == "cpu" else (3e12, 4096, 32_768)
    return int(np.clip(multiplications / token_cost, least, most))


def fastest_sampler(denoiser: Denoiser, precision: str, threads: int, compiled: bool = False) -> Sampler:
    """Set the denoiser up for its device, for good."""
    if precision == "bfloat16":
        denoiser.transformer.narrow(torch.bfloat16)
    if compiled or denoiser.transformer.head.is_cuda:
        if precision == "int8":
            raise InputError("bad_option", "--precision int8 needs --device cpu, and no --compile")
        return Sampler.of(denoiser, Bucketed(denoiser, compiled))
    if precision != "bfloat16":
        accelerate(denoiser, threads, int8=precision == "int8")
    return Sampler.of(denoiser)


class Served:
    def __init__(self, model: Model, device: torch.device, threads: int, settings: Settings) -> None:
        self.model, self.device = model, device
        default = "bfloat16" if device.type == "cuda" and has_bfloat16(device) else "float32"
        self.precision = default if settings.precision == "auto" else settings.precision

        def lane(kind: str, cost: int, advance: Callable[[Sequence[Any]], None], factor: int = 1) -> Lane:
            budget = settings.batch_tokens or token_budget(cost, device)
            return Lane(model.name, kind, cost // factor, budget * factor, advance)

        if denoiser := model.denoiser:
            self.sampler = fastest_sampler(denoiser, self.precision, threads, settings.compile)
            self.sampling = lane("sample", denoiser.transformer.cost, partial(step, self.sampler))
            self.bounding = lane("elbo", denoiser.transformer.cost, partial(bound, self.sampler, model.steps))
            self.chaining = lane("length", denoiser.transformer.cost, partial(chain, self.sampler))
        if flow := model.flow:
            if device.type == "cpu":
                accelerate(flow, threads)
            self.scoring = lane("loglik", flow.cost, partial(score, flow))
            # A pass computes only one stage of the tokens that it holds, so it may hold more of them.
            self.flow_sampler, factor = FlowSampler(flow), min(flow.base.order.stages, MOST_CACHED)
            self.flow_sampling = lane(
                "flow", flow.base.transformer.cost, partial(step, self.flow_sampler), factor
            )

    def sampling_lane(self, method: str) -> Lane:
        return self.flow_sampling if method == "flow" else self.sampling

    def sampling_tokens(self, method: str, length: float, options: Options) -> float:
        """Those that one sample of this length is expected to put through its lane, over all its passes."""
        if method == "flow":
            return length * self.flow_sampler.passes(round(length))
        blanks = length - options.given
        return (
            length
            * options.copies
            * expected_passes(blanks, options.steps, self.sampler.source, options.corrector)
        )

    def sample_job(
        self,
        method: str,
        keys: Keys,
        lengths: Ints,
        labels: Ints | None,
        options: Options,
        watch: Callable[[Run], None] | None = None,
    ) -> tuple[Job, Drawn]:
        """The job, and where its results will be."""
        size, lane = int(lengths.sum()), self.sampling_lane(method)
        drawn = Drawn(Sequences(np.empty(size, np.int64), lengths))
        runs = cut_into_runs(keys, lengths, options, lane.budget // PIECES_IN_A_PASS, labels, watch)
        tokens = len(lengths) * self.sampling_tokens(method, size / len(lengths), options)
        return Job(lane, tokens, runs, drawn.collect), drawn

    def bound_job(self, estimate: Estimate) -> Job:
        pieces = (Scoring(*part) for part in estimate.parts(self.bounding.budget // PIECES_IN_A_PASS))
        tokens = len(estimate.data.tokens) * estimate.draws
        return Job(
            self.bounding, tokens, pieces, lambda piece: estimate.record(piece.rows, piece.batch, piece.terms)
        )

    def score_job(self, data: Sequences, links: Ints | None = None) -> tuple[Job, Floats]:
        """The job, and where each token's term will be: the flow's, or the denoiser's for these `links`."""
        terms, lane = np.empty(len(data.tokens)), self.scoring if links is None else self.chaining

        def collect(piece: Scoring) -> None:
            terms[data.places(piece.rows)] = piece.terms

        cuts = cut_by_length(data.lengths, lane.budget // PIECES_IN_A_PASS)
        pieces = (Scoring(rows, data.take(rows), None if links is None else links[rows]) for rows in cuts)
        return Job(lane, len(terms), pieces, collect), terms

    def warm(self) -> None:
        """Run each network, so that the first request pays for no setting up."""
        keys = sample_keys(0, 32)
        lengths = self.model.lengths.draw(uniforms(keys))
        rows = max(1, np.count_nonzero(lengths.cumsum() <= 256))
        keys, lengths = keys[:rows], lengths[:rows]
        if self.model.denoiser:
            self.sampler.sample(keys, lengths, Options(steps=4))
        if self.model.flow:
            self.model.flow.score(
                Sequences(np.zeros(lengths.sum(), np.int64), lengths, np.zeros_like(lengths))
            )

    def info(self) -> ModelInfo:
        model = self.model
        return {
            "name": model.name,
            "revision": model.revision,
            "max_length": model.max_length,
            "labels": list(model.labels),
            "label_shares": list(model.label_shares),
            "tokens": model.tokenizer.kind,
            "fingerprints": model.fingerprints is not None,
            "valid_only": model.tokenizer.checks_validity,
            "methods": ["dfm"] * bool(model.denoiser)
            + ["flow"] * bool(model.flow)
            + ["elbo"] * bool(model.denoiser),
            "vocabulary": list(model.tokenizer.vocabulary),
            "source": model.denoiser.source if model.denoiser else None,
            "schedule": model.denoiser.schedule.name if model.denoiser else None,
            "steps": model.steps,
            "device": str(self.device),
            "precision": self.precision,
            "report": model.report,
        }
