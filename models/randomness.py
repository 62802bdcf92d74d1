"""Random numbers that belong to (seed, sample index) and never to the batch.

Each is a hash (SplitMix64's) of the sample's key and of what the number is for. There is no generator
to advance, so any set of samples is drawn at once and in any order.
"""

import numpy as np
from numpy.typing import NDArray

from jumpflow.models.sequences import Floats, Ints

Keys = NDArray[np.uint64]

_GOLDEN, _FIRST, _SECOND = (
    np.array(c, np.uint64) for c in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def fork(keys: Keys, counters: Ints | int) -> Keys:
    """An independent key for each pair of key and counter."""
    z: Keys = keys + np.array(counters + 1, np.uint64, ndmin=1) * _GOLDEN
    z = (z ^ (z >> 30)) * _FIRST
    z = (z ^ (z >> 27)) * _SECOND
    return np.asarray(z ^ (z >> 31), np.uint64)


def sample_keys(seed: int, count: int, first: int = 0) -> Keys:
    return fork(np.array([seed], np.uint64), np.arange(first, first + count))


def uniforms(keys: Keys) -> Floats:
    """Each key as a number in [0, 1), with all 53 bits of a float64."""
    return (keys >> 11) * 2.0**-53
