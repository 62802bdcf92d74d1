"""The pieces that the engine's passes work on, and where their results go."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jumpflow.models.bound import bound_terms
from jumpflow.models.flow import Flow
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
    keys: Keys | None = None  # for the bound's noise
    terms: Floats | None = None

    @property
    def done(self) -> bool:
        return self.terms is not None

    @property
    def footprint(self) -> tuple[int, int, int]:
        return len(self.batch.tokens), len(self.rows), int(self.batch.lengths[0])


def together(pieces: Sequence[Scoring], terms_of: Callable[[Sequences], Floats]) -> None:
    tokens, lengths = zip(*((piece.batch.tokens, piece.batch.lengths) for piece in pieces), strict=True)
    terms, start = terms_of(Sequences(np.concatenate(tokens), np.concatenate(lengths))), 0
    for piece, own in zip(pieces, tokens, strict=True):
        piece.terms = terms[start : (start := start + len(own))]


def score(flow: Flow, pieces: Sequence[Scoring]) -> None:
    together(pieces, flow.token_logliks)


def bound(sampler: Sampler, steps: int, pieces: Sequence[Scoring]) -> None:
    keys = np.concatenate([piece.keys for piece in pieces if piece.keys is not None])
    together(pieces, lambda batch: bound_terms(sampler, steps, batch, keys))
