"""Interpolated Kneser-Ney over characters, each line on its own: the baseline."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

START, END = "\0", "\n"


def grams(lines: list[str], order: int) -> Iterator[str]:
    for line in lines:
        padded = START * (order - 1) + line + END
        yield from (padded[start : start + order] for start in range(len(line) + 1))


@dataclass(frozen=True)
class KneserNey:
    order: int
    letters: int
    counts: Counter[str]
    totals: Counter[str]  # of each context
    kinds: Counter[str]  # the distinct characters after it

    @classmethod
    def fit(cls, lines: list[str], order: int, letters: int | None = None) -> Self:
        counts, level = Counter[str](), Counter(grams(lines, order))
        for _ in range(order):
            counts.update(level)
            level = Counter(gram[1:] for gram in level)  # a shorter gram counts the characters before it
        totals, kinds = Counter[str](), Counter(gram[:-1] for gram in counts)
        for gram, count in counts.items():
            totals[gram[:-1]] += count
        return cls(order, letters or kinds[""], counts, totals, kinds)

    def bits(self, lines: list[str], discount: float) -> float:
        return -sum(math.log2(self._probability(gram, discount)) for gram in grams(lines, self.order))

    def _probability(self, gram: str, discount: float) -> float:
        probability = 1 / self.letters
        for size in range(1, self.order + 1):
            if total := self.totals[context := gram[-size:-1]]:
                kept = max(self.counts[gram[-size:]] - discount, 0)
                probability = (kept + discount * self.kinds[context] * probability) / total
        return probability


def bits_per_token(train: list[str], test: list[str], order: int, discounts: list[float]) -> list[float]:
    """For each discount. The end of a line is a token, as the length is for jumpflow."""
    model, tokens = KneserNey.fit(train, order), sum(len(line) + 1 for line in test)
    return [model.bits(test, discount) / tokens for discount in discounts]


def best(train: list[str], test: list[str]) -> tuple[float, int, float]:
    """The fewest bits per token, with the order and discount. Choosing on `test` favours the baseline."""
    discounts = [0.55, 0.65, 0.75, 0.85, 0.95]
    return min(
        (bits, order, discount)
        for order in range(3, 13)
        for bits, discount in zip(bits_per_token(train, test, order, discounts), discounts, strict=True)
    )
