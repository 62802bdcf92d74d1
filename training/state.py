"""All that changes while networks train, and so all that resuming needs."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from jumpflow.models.errors import InputError

VALIDATING = 0.05  # the most of the time that it takes, apart from the first and the last


@dataclass
class Course:
    """How far one call of `fit` has come."""

    seed: int  # of the order of the data
    start: float  # this and `end` are on the scale of `Clock.elapsed`
    end: float
    done: float = 0  # the share of the time or of the tokens, whichever is more
    steps: int = 0
    tokens: int = 0
    ideal_seconds: float = 0  # for the steps so far, at the matrix-multiply rate
    validations: int = 1  # in all, after the first
    validated_done: float = 0  # when the latest was made
    best_bits: float = math.inf
    finished: bool = False

    def plan_validations(self, most: int, seconds_each: float) -> None:
        """Leave time for the last, and make few where time is short, so that they do not crowd out steps."""
        self.end -= seconds_each
        affordable = VALIDATING * (self.end - self.start) / max(seconds_each, 1e-9)
        self.validations = max(1, int(min(most, affordable)))

    @property
    def validation_due(self) -> bool:
        return int(self.done * self.validations) > int(self.validated_done * self.validations)

    def count(self, tokens: int, most_tokens: float, elapsed: float) -> None:
        """One more step, of this many tokens."""
        self.steps += 1
        self.tokens += tokens
        self.done = max(self.tokens / most_tokens, (elapsed - self.start) / max(self.end - self.start, 1e-9))


@dataclass(frozen=True)
class Fit:
    course: Course
    tensors: list[Tensor]  # the very ones that training changes; once it is finished, the best weights alone

    def restore(self, tensors: list[Tensor]) -> None:
        if [each.shape for each in tensors] != [each.shape for each in self.tensors]:
            message = "the saved networks have other shapes than this jumpflow gives them"
            raise InputError("bad_resume", f"cannot resume: {message}; leave out --resume to start afresh")
        assign(tensors, self.tensors)


@dataclass(frozen=True)
class Identity:
    """What a resumed run must have in common with the one that was saved."""

    options: dict[str, str]  # by flag
    data: str  # a hash


@dataclass(frozen=True)
class Snapshot:
    """A run between two steps. The rest of it follows from the data and the options."""

    identity: Identity
    elapsed: float
    rates: dict[torch.dtype, float]  # they chose the networks' sizes, so they are not measured again
    spent: dict[str, float]  # by each network
    steps: dict[str, int]
    numpy_random: dict[str, Any]
    torch_random: Tensor
    fits: dict[str, Fit]


def assign(weights: list[Tensor], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
