"""When each position jumps. The seed alone decides that, so it is known ahead of the network.

At step i of N, Euler redraws each position from the denoiser with probability 1/(N−i), whatever the
network says. So a position's next jump from step i on is uniform over the steps i … N−1, and a row needs
a pass only at the steps where one of its positions jumps. This is Euler's own law, not an approximation.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from jumpflow.models.denoiser import Source
from jumpflow.models.randomness import Keys, fork, uniforms
from jumpflow.models.sequences import Floats, Ints, positions_of

NEVER = 2**62
NOISE, DRAW, LATER = range(3)  # what is forked from a token's key


def next_jump(keys: Keys, earliest: Ints | int, steps: Ints) -> Ints:
    step = earliest + (uniforms(keys) * (steps - earliest)).astype(np.int64)
    return np.where(step < steps, step, NEVER)


class Plan(NamedTuple):
    """For tokens laid end to end: each one's next jump, as a step, and the key to it and all later ones."""

    due: Ints
    keys: Keys

    @classmethod
    def of(cls, row_keys: Keys, lengths: Ints, row_steps: Ints) -> Self:
        keys = fork(row_keys.repeat(lengths), positions_of(lengths))
        return cls(next_jump(keys, 0, row_steps.repeat(lengths)), keys)

    def noise(self, source: Source, vocab: int) -> Ints:
        """The tokens at t = 0."""
        if source == "mask":
            return np.full(len(self.due), vocab)
        return (uniforms(fork(self.keys, NOISE)) * vocab).astype(np.int64)

    def take(self, places: Ints, steps: Ints, source: Source) -> Floats:
        """Move these tokens past their jumps, and return a uniform number for each one's draw."""
        keys = self.keys[places]
        if source == "mask":  # the denoiser would return a revealed token unchanged, so one jump is all
            self.due[places] = NEVER
        else:
            self.keys[places] = later = fork(keys, LATER)
            self.due[places] = next_jump(later, self.due[places] + 1, steps)
        return uniforms(fork(keys, DRAW))


def expected_passes(length: float, steps: int, source: Source) -> float:
    """About how many passes a row will take."""
    jumps = length if source == "mask" else length * (1 + math.log(steps) / 2)
    return max(1, -steps * math.expm1(-jumps / steps))
