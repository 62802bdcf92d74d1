"""The pieces that the engine's passes work on, and where their results go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jumpflow.models.bound import bound_terms
from jumpflow.models.flow import Flow
from jumpflow.models.flow_sampler import FlowSampler
from jumpflow.models.infilling import link_terms
from jumpflow.models.randomness import Keys
from jumpflow.models.runs import Run
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Ints, Sequences


@dataclass
class Drawn:
    samples: Sequences
    passes: int = 0

    def collect(self, run: Run) -> None:
        run.write(self.samples)
        self.passes += run.passes


@dataclass(eq=False)
class Scoring:
    """Some sequences, longest first, that one pass gives a term for each token of."""

    rows: Ints
    batch: Sequences
    extra: Keys | Ints | None = None  # for each row: the key to the bound's noise, or a link of a chain
    terms: Floats | None = None

    @property
    def done(self) -> bool:
        return self.terms is not None

    @property
    def footprint(self) -> tuple[int, int, int]:
        return len(self.batch.tokens), len(self.rows), int(self.batch.lengths[0])


def together(pieces: Sequence[Scoring], terms_of: Callable[[Sequences], Floats]) -> None:
    terms, start = terms_of(Sequences.joined([piece.batch for piece in pieces])), 0
    for piece in pieces:
        piece.terms = terms[start : (start := start + len(piece.batch.tokens))]


def extras(pieces: Sequence[Scoring]) -> NDArray[Any]:
    return np.concatenate([piece.extra for piece in pieces if piece.extra is not None])


def step(sampler: Sampler | FlowSampler, runs: Sequence[Run]) -> None:
    sampler.advance(runs)
    for run in runs:
        if run.watch:
            run.watch(run)


def score(flow: Flow, pieces: Sequence[Scoring]) -> None:
    together(pieces, flow.token_logliks)


def bound(sampler: Sampler, steps: int, pieces: Sequence[Scoring]) -> None:
    together(pieces, lambda batch: bound_terms(sampler, steps, batch, extras(pieces)))


def chain(sampler: Sampler, pieces: Sequence[Scoring]) -> None:
    together(pieces, lambda batch: link_terms(sampler, batch, extras(pieces)))
