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
from jumpflow.models.mixture import mix_terms, under_each_label
from jumpflow.models.sequences import Floats, Ints, Sequences, rows_of
from jumpflow.models.tokenizer import Tokenizer, normalize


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
    label_shares: tuple[float, ...] = ()
    labelled_validation_bits: tuple[float, ...] = ()  # `validation_bits`, with each one's label given
    fingerprints: Ints | None = None  # of the training data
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

    def label_index(self, label: str | None) -> int | None:
        if label is None:
            return None
        if not self.labels:
            message = f"label: model {self.name!r} has no labels; train with --label-column"
            raise InputError("unknown_label", message)
        if (label := normalize(label)) not in self.labels:
            some = ", ".join(self.labels[:20]) + ", and others that /models lists" * (len(self.labels) > 20)
            raise InputError("unknown_label", f"label: {label!r} is not one of this model's: {some}")
        return self.labels.index(label)

    def sums_labels(self, data: Sequences) -> bool:
        return bool(self.labels) and data.labels is None

    def token_logliks(self, flow: Flow, data: Sequences) -> Floats:
        """The flow's terms, with no scheduler."""
        if not self.sums_labels(data):
            return flow.score(data)
        return self.mix(data, flow.score(under_each_label(data, len(self.labels))))

    @cached_property
    def labels_and_lengths(self) -> Floats:
        """p(label, length), as (labels, max_length)."""
        assert self.lengths.by_label is not None
        return np.asarray(np.array(self.label_shares)[:, None] * self.lengths.by_label)

    def mix(self, data: Sequences, terms: Floats) -> Floats:
        return mix_terms(data, terms, np.log(self.labels_and_lengths[:, data.lengths - 1]))

    def logliks(self, sequences: Sequences, token_logliks: Floats) -> Floats:
        """log p(length) + log p(y | length), from the flow's terms."""
        given_length = np.bincount(rows_of(sequences.lengths), token_logliks, len(sequences))
        return self.lengths.log_prob(sequences.lengths, sequences.labels) + given_length

    @cached_property
    def _validation_bits(self) -> tuple[Floats, Floats]:
        return np.array(self.validation_bits), np.array(self.labelled_validation_bits)

    def percentiles(self, bits: Floats, labelled: bool = False) -> Floats:
        """The share of validation sequences with more bits per token, by more than rounding."""
        known = self._validation_bits[labelled]
        return 100 * (len(known) - known.searchsorted(bits + 1e-4, side="right")) / max(1, len(known))
