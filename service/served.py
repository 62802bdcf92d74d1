"""A model made ready to serve, and the jobs that it gives the engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.devices import has_bfloat16
from jumpflow.models.flow import Flow
from jumpflow.models.graphs import Bucketed
from jumpflow.models.model import Model
from jumpflow.models.plan import expected_passes
from jumpflow.models.randomness import Keys, sample_keys, uniforms
from jumpflow.models.runs import Options, Run
from jumpflow.models.runtime import accelerate
from jumpflow.models.sampler import Sampler, cut_into_runs
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length
from jumpflow.schemas import ModelInfo
from jumpflow.service.scheduler import Job, Lane
from jumpflow.service.settings import Settings

PIECES_IN_A_PASS = 2  # a large request is cut so that a pass has room for others beside it


def token_budget(token_cost: int, device: torch.device) -> int:
    """Enough tokens for a pass to run at full speed, and few enough for it to end soon."""
    multiplications, least, most = (4e9, 256, 1024) if device.type == "cpu" else (3e12, 4096, 32_768)
    return int(np.clip(multiplications / token_cost, least, most))


@dataclass(eq=False)
class Scoring:
    """Some sequences that one pass of the flow scores."""

    rows: Ints
    batch: Sequences
    terms: Floats | None = None

    @property
    def done(self) -> bool:
        return self.terms is not None

    @property
    def footprint(self) -> tuple[int, int, int]:
        return len(self.batch.tokens), len(self.rows), int(self.batch.lengths[0])  # the longest comes first


def score(flow: Flow, pieces: Sequence[Scoring]) -> None:
    tokens, lengths = zip(*((piece.batch.tokens, piece.batch.lengths) for piece in pieces), strict=True)
    terms, start = flow.token_logliks(Sequences(np.concatenate(tokens), np.concatenate(lengths))), 0
    for piece, own in zip(pieces, tokens, strict=True):
        piece.terms = terms[start : (start := start + len(own))]


@dataclass
class Drawn:
    samples: Sequences
    passes: int = 0

    def collect(self, run: Run) -> None:
        run.write(self.samples)
        self.passes += run.passes


def fastest_sampler(denoiser: Denoiser, precision: str, threads: int, compiled: bool = False) -> Sampler:
    """Set the denoiser up for its device, for good."""
    denoiser.transformer.narrow(getattr(torch, precision))
    if compiled or denoiser.transformer.head.is_cuda:
        return Sampler.of(denoiser, Bucketed(denoiser, compiled))
    if precision == "float32":
        accelerate(denoiser, threads)
    return Sampler.of(denoiser)


class Served:
    def __init__(self, model: Model, device: torch.device, threads: int, settings: Settings) -> None:
        self.model, self.device = model, device
        default = "bfloat16" if device.type == "cuda" and has_bfloat16(device) else "float32"
        self.precision = default if settings.precision == "auto" else settings.precision
        if denoiser := model.denoiser:
            self.sampler = fastest_sampler(denoiser, self.precision, threads, settings.compile)
            cost = denoiser.transformer.cost
            budget = settings.batch_tokens or token_budget(cost, device)
            self.sampling = Lane(model.name, "sample", cost, budget, self.sampler.advance)
        if flow := model.flow:
            if device.type == "cpu":
                accelerate(flow, threads)
            budget = settings.batch_tokens or token_budget(flow.cost, device)
            self.scoring = Lane(model.name, "loglik", flow.cost, budget, partial(score, flow))

    def sample_job(self, keys: Keys, lengths: Ints, options: Options) -> tuple[Job, Drawn]:
        """The job, and where its results will be."""
        size = int(lengths.sum())
        drawn = Drawn(Sequences(np.empty(size, np.int64), lengths))
        tokens = size * expected_passes(size / len(lengths), options.steps, self.sampler.source)
        runs = cut_into_runs(keys, lengths, options, self.sampling.budget // PIECES_IN_A_PASS)
        return Job(self.sampling, tokens, runs, drawn.collect), drawn

    def score_job(self, data: Sequences) -> tuple[Job, Floats]:
        """The job, and where each token's term will be."""
        terms = np.empty(len(data.tokens))

        def collect(piece: Scoring) -> None:
            terms[data.places(piece.rows)] = piece.terms

        cuts = cut_by_length(data.lengths, self.scoring.budget // PIECES_IN_A_PASS)
        return Job(
            self.scoring, len(terms), (Scoring(rows, data.take(rows)) for rows in cuts), collect
        ), terms

    def warm(self) -> None:
        """Run each network, so that the first request pays for no setting up."""
        keys = sample_keys(0, 32)
        lengths = self.model.lengths.draw(uniforms(keys))
        rows = max(1, np.count_nonzero(lengths.cumsum() <= 256))
        keys, lengths = keys[:rows], lengths[:rows]
        if self.model.denoiser:
            self.sampler.sample(keys, lengths, Options(steps=4))
        if self.model.flow:
            self.model.flow.score(Sequences(np.zeros(lengths.sum(), np.int64), lengths))

    def info(self) -> ModelInfo:
        model = self.model
        return {
            "name": model.name,
            "revision": model.revision,
            "max_length": model.max_length,
            "labels": [],
            "methods": ["dfm"] * bool(model.denoiser) + ["flow"] * bool(model.flow),
            "vocabulary": list(model.tokenizer.vocabulary),
            "source": model.denoiser.source if model.denoiser else None,
            "steps": model.steps,
            "device": str(self.device),
            "precision": self.precision,
            "report": model.report,
        }
