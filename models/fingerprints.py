"""64-bit hashes of sequences, which tell whether a sample is in the training data."""

from collections.abc import Iterable

import numpy as np

from jumpflow.models.randomness import fork
from jumpflow.models.sequences import Bools, Ints, Sequences, positions_of

ROWS_AT_ONCE = 2**14


def fingerprints_of(batch: Sequences) -> Ints:
    """This is part of the checkpoint format."""
    keys = fork(fork(np.zeros(1, np.uint64), positions_of(batch.lengths)), batch.tokens)
    return np.add.reduceat(keys, batch.starts).view(np.int64)


def all_fingerprints(parts: Iterable[Sequences]) -> Ints:
    """Ascending, and without repeats."""
    batches = (
        part.take(np.arange(first, min(first + ROWS_AT_ONCE, len(part))))
        for part in parts
        for first in range(0, len(part), ROWS_AT_ONCE)
    )
    return np.unique(np.concatenate([fingerprints_of(batch) for batch in batches]))


def among(known: Ints, fingerprints: Ints) -> Bools:
    return np.asarray(known.take(known.searchsorted(fingerprints), mode="clip") == fingerprints)
