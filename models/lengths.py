"""The first factor of p(y) = p(length) · p(y | length)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from jumpflow.models.sequences import Floats, Ints


@dataclass(frozen=True)
class LengthLaw:
    probabilities: Floats  # of the lengths 1 … max_length
    by_label: Floats | None = None  # (labels, max_length); `probabilities` is their mixture

    @classmethod
    def mixed(cls, by_label: Floats, shares: Floats) -> Self:
        return cls(shares @ by_label, by_label)

    @classmethod
    def fit(cls, lengths: Ints, max_length: int) -> Self:
        """Smooth the histogram, so that every length up to `max_length` is possible.

        The share given away is Witten and Bell's estimate of meeting a new length. Most of it goes to
        the neighbours of lengths that were seen, by a Gaussian kernel of Silverman's width.
        """
        counts = np.bincount(lengths - 1, minlength=max_length)
        bandwidth = max(0.5, lengths.std() * len(lengths) ** -0.2)
        kernel = np.exp(-0.5 * (np.arange(1 - max_length, max_length) / bandwidth) ** 2)
        nearby = np.convolve(counts, kernel, "valid")
        unseen = 0.9 * nearby / nearby.sum() + 0.1 / max_length
        smoothed = counts + np.count_nonzero(counts) * unseen
        return cls(smoothed / smoothed.sum())

    @property
    def max_length(self) -> int:
        return len(self.probabilities)

    @cached_property
    def _cumulative(self) -> Floats:
        return self.probabilities.cumsum()[:-1]

    def log_prob(self, lengths: Ints, labels: Ints | None = None) -> Floats:
        if labels is None or self.by_label is None:
            return np.log(self.probabilities[lengths - 1])
        return np.log(self.by_label[labels, lengths - 1])

    def given(self, label: int | None, guidance: float = 1.0) -> Self:
        """Guidance past 1 is for tokens alone: here it would favour whichever lengths are rarest."""
        if label is None or self.by_label is None:
            return self
        weight = min(guidance, 1)
        return type(self)(weight * self.by_label[label] + (1 - weight) * self.probabilities)

    def draw(self, uniforms: Floats) -> Ints:
        return 1 + self._cumulative.searchsorted(uniforms, side="right")


def draw_with_labels(law: Floats, uniforms: Floats) -> tuple[Ints, Ints]:
    """Labels and lengths, from their joint law (labels, max_length)."""
    cumulative = law.cumsum()
    labels, places = np.divmod(cumulative.searchsorted(uniforms * cumulative[-1], side="right"), law.shape[1])
    return labels, places + 1
