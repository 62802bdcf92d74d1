"""Planning corrector steps, which send some tokens back to noise and redraw more to make up for it.

The chances still depend on the step alone, so the jumps can be planned. They have no closed form, though,
and are looked up in a table of cumulative hazard.
"""

from functools import lru_cache

import numpy as np

from jumpflow.models.denoiser import Source
from jumpflow.models.plan import BACK, LATER, NEVER, Plan
from jumpflow.models.randomness import fork, uniforms
from jumpflow.models.schedules import Schedule
from jumpflow.models.sequences import Floats, Ints


def cumulative_hazard(chances: Floats) -> Floats:
    """−log of the chance of no jump before each step. A sure jump adds more than any 53-bit draw reaches."""
    return np.concatenate([[0], -np.log(np.maximum(1 - chances, 2.0**-60)).cumsum()])


def next_jump(hazard: Floats, earliest: Ints, numbers: Floats) -> Ints:
    step = hazard.searchsorted(hazard[earliest] - np.log1p(-numbers), side="right") - 1
    return np.where(step < len(hazard) - 1, step, NEVER)


class Corrector:
    def __init__(self, schedule: Schedule, steps: int, strength: float) -> None:
        forth, back = schedule.jump_chances(steps, strength)
        self.forth, self.back, self.either = map(cumulative_hazard, (forth, back, forth + back))
        self.share_back = np.append(back / (forth + back), 0)

    def replan(self, plan: Plan, places: Ints, earliest: Ints, source: Source) -> None:
        """Replace the next jump of these tokens by one that allows for the corrector."""
        keys = plan.keys[places] = fork(plan.keys[places], LATER)
        numbers = uniforms(keys)
        if source == "mask":  # only a revealed token can go back, and only a masked one forth
            back, forth = (next_jump(hazard, earliest, numbers) for hazard in (self.back, self.forth))
            plan.due[places] = np.where(plan.back[places], back, forth)
        else:
            due = plan.due[places] = next_jump(self.either, earliest, numbers)
            plan.back[places] = uniforms(fork(keys, BACK)) < self.share_back.take(due, mode="clip")


corrector_for = lru_cache(maxsize=64)(Corrector)
