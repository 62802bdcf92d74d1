"""The synthetic tasks of Tran et al. (2019), as laws whose entropy is known."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from jumpflow.models.sequences import Floats, Ints

DRAWS = 500_000
BINS = 91


def as_text(rows: Ints) -> list[str]:
    """Symbols whose sorted order is the numbers' own, so that a shift of tokens is a shift of numbers."""
    return ["".join(chr(0x4E00 + value) for value in row) for row in rows.tolist()]


@dataclass(frozen=True)
class Task:
    train: list[str]
    test: list[str]
    weights: Floats  # of the test rows: their probabilities, where they are the whole space
    entropy: float

    @classmethod
    def enumerated(cls, rows: Ints, weights: Floats) -> Self:
        law = weights / weights.sum()
        draws = np.random.default_rng(1).choice(len(rows), DRAWS, p=law)
        return cls(as_text(rows[draws]), as_text(rows), law, float(-law @ np.log(law)))


def all_rows(length: int, vocab: int) -> Ints:
    return np.array(list(itertools.product(range(vocab), repeat=length)))


def full_rank(length: int, vocab: int) -> Task:
    weights = np.random.default_rng(0).dirichlet(np.ones(vocab**length))
    return Task.enumerated(all_rows(length, vocab), weights)


def potts(coupling: float) -> Task:
    """On a 3 × 3 torus, each of whose 18 edges adds `coupling` to the log-weight if its ends agree."""
    grids = all_rows(9, 3).reshape(-1, 3, 3)
    agreeing = np.sum([grids == np.roll(grids, 1, axis) for axis in (1, 2)], (0, 2, 3))
    return Task.enumerated(grids.reshape(-1, 9), np.exp(coupling * agreeing))


def addition(tests: int = 10_000) -> Task:
    """a, b and (a + b) mod 10¹⁰, a column at a time from the left, so that carries come from later tokens."""
    a, b = np.random.default_rng(0).integers(10**10, size=(2, DRAWS // 5 + tests))
    digits = np.stack([a, b, a + b], -1)[:, None] // 10 ** np.arange(9, -1, -1)[:, None] % 10
    texts = as_text(digits.reshape(-1, 30))
    return Task(texts[tests:], texts[:tests], np.full(tests, 1 / tests), 20 * math.log(10))


def ring() -> Task:
    """Eight Gaussians of deviation 0.2 on a circle of radius 2, in bins from −2.5 to 2.5."""
    rows, angles = all_rows(2, BINS), np.arange(8) * np.pi / 4
    points, centres = np.linspace(-2.5, 2.5, BINS)[rows], 2 * np.stack([np.cos(angles), np.sin(angles)], -1)
    distances = np.linalg.norm(points[:, None] - centres, axis=-1)
    return Task.enumerated(rows, np.exp(-0.5 * (distances / 0.2) ** 2).sum(-1))
