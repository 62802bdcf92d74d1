"""When each position jumps. The seed alone decides that, so it is known ahead of the network.

At each step, Euler redraws a position from the denoiser with probability (σ(t+h) − σ(t))/(1 − σ(t)), whatever
the network says. So the level at its next jump is uniform between the present level and 1, and a row needs
a pass only at the steps where one of its positions jumps. This is Euler's own law, not an approximation.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from jumpflow.models.denoiser import Source
from jumpflow.models.randomness import Keys, fork, uniforms
from jumpflow.models.schedules import Schedule
from jumpflow.models.sequences import Bools, Floats, Ints, positions_of

NEVER = 2**62
NOISE, DRAW, LATER, BACK, SHUFFLE = range(5)  # what is forked from a token's key


def next_jump(keys: Keys, earliest: Ints | int, steps: Ints, schedule: Schedule) -> Ints:
    level = schedule.level(earliest / steps)
    step = steps * schedule.time(level + uniforms(keys) * (1 - level))
    step = np.minimum(np.maximum(step, earliest), steps - 1)  # against rounding at either end
    return np.where(earliest < steps, step.astype(np.int64), NEVER)


def noise(numbers: Floats, source: Source, vocab: int) -> Ints:
    """A token of the source for each uniform number."""
    return np.full(len(numbers), vocab) if source == "mask" else (numbers * vocab).astype(np.int64)


class Plan(NamedTuple):
    """For tokens laid end to end: each one's next jump, as a step, and the key to it and all later ones."""

    due: Ints
    keys: Keys
    back: Bools  # whether that jump leads back to noise. Under the mask source: whether the token is revealed

    @classmethod
    def of(cls, row_keys: Keys, lengths: Ints, row_steps: Ints, schedule: Schedule) -> Self:
        keys = fork(row_keys.repeat(lengths), positions_of(lengths))
        return cls(next_jump(keys, 0, row_steps.repeat(lengths), schedule), keys, np.zeros(len(keys), bool))

    def start(self, source: Source, vocab: int) -> Ints:
        """The tokens at t = 0."""
        return noise(uniforms(fork(self.keys, NOISE)), source, vocab)

    def take(self, places: Ints, steps: Ints, source: Source, schedule: Schedule) -> Floats:
        """Move these tokens past their jumps, and return a uniform number for each one's draw."""
        keys = self.keys[places]
        if source == "mask":  # the denoiser would return a revealed token unchanged, so one jump is all
            self.due[places] = NEVER
            self.back[places] ^= True
        else:
            self.keys[places] = later = fork(keys, LATER)
            self.due[places] = next_jump(later, self.due[places] + 1, steps, schedule)
        return uniforms(fork(keys, DRAW))


def expected_passes(length: float, steps: int, source: Source, corrector: float = 0) -> float:
    """About how many passes a row will take."""
    jumps = length * (1 + corrector / 2) * (1 if source == "mask" else 1 + math.log(steps) / 2)
    return max(1, -steps * math.expm1(-jumps / steps))
