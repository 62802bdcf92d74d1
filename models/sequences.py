"""Token sequences laid end to end, with no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

NO_LABEL = -1


def starts_of(lengths: Ints) -> Ints:
    """Where each row begins: [2, 3] -> [0, 2]."""
    starts: Ints = lengths.cumsum() - lengths
    return starts


def rows_of(lengths: Ints) -> Ints:
    """Each item's row: [2, 3] -> [0, 0, 1, 1, 1]."""
    return np.arange(len(lengths)).repeat(lengths)


def positions_of(lengths: Ints) -> Ints:
    """Each item's place in its row: [2, 3] -> [0, 1, 0, 1, 2]."""
    starts = starts_of(lengths).repeat(lengths)
    return np.arange(len(starts)) - starts


def ranks_of(values: Floats, lengths: Ints) -> Ints:
    """Each value's rank in its row, from 0 for the least."""
    ranks = np.empty(len(values), np.int64)
    ranks[np.lexsort((values, rows_of(lengths)))] = positions_of(lengths)
    return ranks


def cut_by_length(lengths: Ints, tokens: int) -> Iterator[Ints]:
    """Yield row numbers, longest rows first, in groups that hold at most `tokens` even when padded.

    A row that is longer than that makes a group by itself.
    """
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows = max(1, tokens // int(lengths[order[0]]))
        yield order[:rows]
        order = order[rows:]


def join_labels(labels: Sequence[Ints | None], rows: Sequence[int]) -> Ints | None:
    """The labels of several groups of rows, some of which may have none."""
    if all(each is None for each in labels):
        return None
    pairs = zip(labels, rows, strict=True)
    return np.concatenate([np.full(count, NO_LABEL) if each is None else each for each, count in pairs])


@dataclass(frozen=True)
class Sequences:
    tokens: Ints  # (sum of lengths,); a corpus may hold them in a narrow type, which `take` widens
    lengths: Ints  # (rows,)
    labels: Ints | None = None  # (rows,)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        tokens, lengths, labels = zip(
            *((part.tokens, part.lengths, part.labels) for part in parts), strict=True
        )
        return cls(np.concatenate(tokens), np.concatenate(lengths), join_labels(labels, [*map(len, parts)]))

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Ints:
        return starts_of(self.lengths)

    def places(self, rows: Ints) -> Ints:
        """Where the tokens of these rows are."""
        lengths = self.lengths[rows]
        return self.starts[rows].repeat(lengths) + positions_of(lengths)

    def take(self, rows: Ints) -> Self:
        tokens = self.tokens[self.places(rows)].astype(np.int64, copy=False)
        return type(self)(tokens, self.lengths[rows], None if self.labels is None else self.labels[rows])
