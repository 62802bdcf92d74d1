"""A schedule σ rises from 0 to 1 as t does. Its level σ(t) is the chance that a position is clean at t."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jumpflow.models.sequences import Floats

ScheduleName = Literal["linear", "polynomial", "cosine"]


@dataclass(frozen=True)
class Schedule:
    name: ScheduleName
    level: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    time: Callable[[Floats], Floats]  # the inverse of `level`

    def rate(self, t: Floats) -> Floats:
        """σ̇/(1−σ). The velocity at a position is this times (the denoiser's law − its own token)."""
        return self.slope(t) / (1 - self.level(t))

    def jump_chances(self, steps: int, corrector: float = 0) -> tuple[Floats, Floats]:
        """At each Euler step, a position's chance to be redrawn from the denoiser, and from the source.

        The first is exact. The step size times `rate` would leave noise in the output, or exceed 1.
        """
        levels = self.level(np.arange(steps + 1) / steps)
        now, after = levels[:-1], levels[1:]
        back = np.minimum(corrector / steps, 1 - after)
        return (after - now + back * now) / (1 - now), back


LINEAR = Schedule("linear", lambda t: t, np.ones_like, lambda level: level)
POLYNOMIAL = Schedule("polynomial", np.square, lambda t: 2 * t, np.sqrt)
COSINE = Schedule(
    "cosine",
    lambda t: 1 - np.sin(np.pi / 2 * (1 - t)),  # 1 − cos(πt/2), written to be exact at both ends
    lambda t: np.pi / 2 * np.sin(np.pi / 2 * t),
    lambda level: 2 / np.pi * np.arccos(1 - level),
)
SCHEDULES = {schedule.name: schedule for schedule in (LINEAR, POLYNOMIAL, COSINE)}
