"""Weights for an alignment's rows, so that a much-sequenced clade counts about as much as a rare one."""

import numpy as np

from jumpflow.models.sequences import Floats, Sequences, positions_of

IDENTITY = 0.8  # the share of its columns in which a row's close relatives agree with it
MOST_PRODUCTS = 5 * 10**11  # a few seconds
PIECE = 1024  # rows


def one_hot(data: Sequences, columns: int, vocab: int) -> Floats:
    cells = np.zeros((len(data), columns * vocab), np.float32)
    cells[np.arange(len(data)).repeat(data.lengths), positions_of(data.lengths) * vocab + data.tokens] = 1
    return cells


def family_weights(data: Sequences, vocab: int, rng: np.random.Generator) -> Floats:
    """One over the number of each row's close relatives, itself included.

    In a large alignment that number is estimated from a random part.
    """
    rows, columns = len(data), int(data.lengths.max())
    witnesses = rng.permutation(rows)[: max(PIECE, MOST_PRODUCTS // (rows * columns * vocab))]
    others, relatives = one_hot(data.take(witnesses), columns, vocab), np.zeros(rows)
    for piece in np.array_split(np.arange(rows), 1 + rows // PIECE):
        agreeing = one_hot(data.take(piece), columns, vocab) @ others.T
        relatives[piece] = (agreeing >= IDENTITY * data.lengths[piece, None]).sum(1)
    relatives[witnesses] -= 1
    return 1 / (1 + relatives * rows / len(witnesses))
