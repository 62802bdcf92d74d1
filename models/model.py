"""All that a checkpoint holds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.errors import InputError
from jumpflow.models.flow import Flow
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.sequences import Floats, Ints, Sequences, rows_of
from jumpflow.models.tokenizer import Tokenizer


def bits_per_token(logliks: Floats, lengths: Ints) -> Floats:
    """The length counts as one more token, as an end-of-line token would."""
    return -logliks / math.log(2) / (lengths + 1)


def total_bits_per_token(logliks: Floats, lengths: Ints) -> float:
    """Total bits over total (length + 1)."""
    return float(-logliks.sum() / math.log(2) / (lengths + 1).sum())


@dataclass(frozen=True, eq=False)
class Model:
    tokenizer: Tokenizer
    lengths: LengthLaw
    denoiser: Denoiser | None = None
    flow: Flow | None = None
    steps: int = 64  # Euler's N where a request gives none
    validation_bits: tuple[float, ...] = ()  # bits per token of the validation sequences, ascending
    report: dict[str, Any] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    name: str = ""
    revision: str = ""

    @property
    def max_length(self) -> int:
        return self.lengths.max_length

    def need_denoiser(self) -> Denoiser:
        if self.denoiser is None:
            raise InputError(
                "no_denoiser", f'model {self.name!r} has no denoiser; it has only the method "flow"'
            )
        return self.denoiser

    def need_flow(self) -> Flow:
        if self.flow is None:
            message = f'model {self.name!r} has no flow; sample by the method "dfm", and score by "elbo"'
            raise InputError("no_flow", message)
        return self.flow

    def logliks(self, sequences: Sequences, token_logliks: Floats) -> Floats:
        """log p(length) + log p(y | length), from the flow's terms."""
        given_length = np.bincount(rows_of(sequences.lengths), token_logliks, len(sequences))
        return self.lengths.log_prob(sequences.lengths) + given_length

    @cached_property
    def _validation_bits(self) -> Floats:
        return np.array(self.validation_bits)

    def percentiles(self, bits: Floats) -> Floats:
        """The share of validation sequences with more bits per token, by more than rounding."""
        at_most = self._validation_bits.searchsorted(bits + 1e-4, side="right")
        return 100 * (len(self.validation_bits) - at_most) / max(1, len(self.validation_bits))
