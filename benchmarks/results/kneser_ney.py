"""Interpolated Kneser-Ney over characters, each line on its own: the baseline."""

import math
from collections import Counter
from collections.abc import Iterator

START, END = "\0", "\n"


def grams(lines: list[str], order: int) -> Iterator[str]:
    for line in lines:
        padded = START * (order - 1) + line + END
        yield from (padded[start : start + order] for start in range(len(line) + 1))


def bits_per_token(train: list[str], test: list[str], order: int, discounts: list[float]) -> list[float]:
    """For each discount. The end of a line is a token, as the length is for jumpflow."""
    counts, level = Counter[str](), Counter(grams(train, order))
    for _ in range(order):
        counts.update(level)
        level = Counter(gram[1:] for gram in level)  # a shorter gram counts the distinct characters before it
    totals, kinds = Counter[str](), Counter(gram[:-1] for gram in counts)
    for gram, count in counts.items():
        totals[gram[:-1]] += count

    def bits(gram: str, discount: float) -> float:
        probability = 1 / kinds[""]
        for size in range(1, order + 1):
            if total := totals[context := gram[-size:-1]]:
                kept = max(counts[gram[-size:]] - discount, 0)
                probability = (kept + discount * kinds[context] * probability) / total
        return -math.log2(probability)

    tests = list(grams(test, order))
    return [sum(bits(gram, discount) for gram in tests) / len(tests) for discount in discounts]


def best(train: list[str], test: list[str]) -> tuple[float, int, float]:
    """The fewest bits per token, with the order and discount. Choosing on `test` favours the baseline."""
    discounts = [0.55, 0.65, 0.75, 0.85, 0.95]
    return min(
        (bits, order, discount)
        for order in range(3, 13)
        for bits, discount in zip(bits_per_token(train, test, order, discounts), discounts, strict=True)
    )
