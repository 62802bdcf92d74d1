"""Site-independent models, and measures of ranking."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jumpflow.models.sequences import Floats


class Sites:
    """Each position has its own frequencies, with one added to every count."""

    def __init__(self, rows: Sequence[str], weights: Floats | None = None) -> None:
        weights = np.ones(len(rows)) if weights is None else weights
        self.total = weights.sum() + len(set("".join(rows)))
        self.counts: dict[tuple[int, str], float] = defaultdict(float)
        for row, weight in zip(rows, weights.tolist(), strict=True):
            for site in enumerate(row):
                self.counts[site] += weight

    def loglik(self, row: str) -> float:
        return sum(math.log((self.counts[site] + 1) / self.total) for site in enumerate(row))


def cluster_weights(rows: Sequence[str], identity: float = 0.8) -> Floats:
    """One over the number of rows that are at least this like each."""
    letters = np.array([list(row.encode()) for row in rows], np.uint8)
    return np.array([1 / ((letters == row).sum(1) >= identity * len(row)).sum() for row in letters])


def ranks(values: ArrayLike) -> Floats:
    """Ties share the mean of their ranks."""
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values) + ordered.searchsorted(values, side="right")) / 2


def spearman(first: ArrayLike, second: ArrayLike) -> float:
    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])


def auroc(higher: Floats, lower: Floats) -> float:
    """The chance that one of the first beats one of the second. A tie counts as half."""
    return float(np.sign(higher[:, None] - lower).mean() + 1) / 2
