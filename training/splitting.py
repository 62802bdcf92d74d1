"""Choosing the rows to validate on, in a few bytes for each row."""

from collections.abc import Iterator

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Bools, Ints, Sequences, positions_of, starts_of

MOST_VALIDATION = 5000
PIECE = 2**20  # tokens


def pieces(data: Sequences) -> Iterator[tuple[slice, slice]]:
    """Runs of rows, and where their tokens are. An index for every token would be eight times the corpus."""
    count, start = max(1, PIECE * len(data) // len(data.tokens)), 0
    for first in range(0, len(data), count):
        rows = slice(first, first + count)
        yield rows, slice(start, start := start + int(data.lengths[rows].sum()))


def hashes_of(data: Sequences) -> Ints:
    """The same in every process, so that a seed always gives the same split."""
    weights = np.random.default_rng(0).integers(2**64, size=data.lengths.max(), dtype=np.uint64)
    hashes = np.empty(len(data), np.uint64)
    for rows, places in pieces(data):
        terms = (data.tokens[places].astype(np.uint64) + 1) * weights[positions_of(data.lengths[rows])]
        hashes[rows] = np.add.reduceat(terms, starts_of(data.lengths[rows]))
    return hashes


def select(data: Sequences, rows: Bools) -> Sequences:
    """Unlike `take`, this keeps the tokens' narrow type."""
    kept = [data.tokens[places][rows[run].repeat(data.lengths[run])] for run, places in pieces(data)]
    return Sequences(
        np.concatenate(kept), data.lengths[rows], None if data.labels is None else data.labels[rows]
    )


def distinct(hashes: Ints) -> Ints:
    ordered = np.sort(hashes)  # np.unique builds a hash table, which takes several times the memory
    firsts: Bools = np.append(True, ordered[1:] != ordered[:-1])
    return ordered[firsts]


def repeats_dominate(hashes: Ints) -> bool:
    return 2 * len(distinct(hashes)) <= len(hashes)


def hold_out(identities: Ints, labels: Ints | None, rng: np.random.Generator) -> Bools:
    """Rows of one identity stay together, and every label keeps a row to train on."""
    choices = distinct(identities)
    count = min(max(1, len(choices) // 20, min(len(choices) // 8, 200)), MOST_VALIDATION)
    if labels is not None:
        order = rng.permutation(len(labels))
        choices = choices[
            ~np.isin(choices, identities[order[np.unique(labels[order], return_index=True)[1]]])
        ]
    if len(choices) < (2 if labels is None else 1):
        few = "one sequence" if labels is None else "one sequence for each label"
        raise InputError("bad_file", f"{few} is too few to train and validate on; give more, or --valid")
    held = np.sort(rng.choice(choices, min(count, len(choices)), replace=False))
    found: Bools = held[held.searchsorted(identities).clip(max=len(held) - 1)] == identities
    return found
