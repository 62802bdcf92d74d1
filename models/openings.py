"""An opening book for the mask source, as in chess.

Every row starts all masked, and its second pass sees one token. For a given length that is only
1 + length · vocab states, so their logits are computed once and looked up from then on.
"""

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.denoiser import Denoise
from jumpflow.models.layout import upload
from jumpflow.models.sequences import Floats, Ints, positions_of, rows_of, starts_of

MOST_LOGITS = 2**25  # in the whole book
MOST_MULTIPLICATIONS = 10**10  # to fill in one length, which holds up the pass that first meets it
STATES_AT_ONCE = 64


def affordable_depth(vocab: int, max_length: int, cost: int) -> int:
    """How many passes a book can cover for a network of `cost` multiplications a token."""
    tokens = max_length**2 * vocab
    if tokens * cost <= MOST_MULTIPLICATIONS and tokens * max_length * vocab <= 3 * MOST_LOGITS:
        return 2
    return 1 if tokens <= 2 * MOST_LOGITS else 0


class OpeningBook:
    """A `Denoise` for rows with no label and under `depth` tokens revealed. Lengths are filled in as met."""

    def __init__(
        self, denoise: Denoise, vocab: int, max_length: int, depth: int, device: torch.device
    ) -> None:
        self.denoise, self.vocab, self.depth = denoise, vocab, depth
        lengths = np.arange(max_length + 1)
        self.states = 1 + lengths * vocab * (depth - 1)
        self.starts = starts_of(self.states * lengths)
        self.logits = torch.empty(int(self.states @ lengths), vocab, device=device)
        self.known: set[int] = set()

    def __call__(
        self, tokens: Tensor, lengths: Ints, levels: Floats, wanted: Ints, labels: Ints | None = None
    ) -> Tensor:
        for length in set(lengths.tolist()) - self.known:
            self._fill(length)
        device = tokens.device
        row, position = rows_of(lengths), positions_of(lengths)
        entry = upload((self.starts[lengths][row] + position)[wanted], device)
        if self.depth > 1:
            # State 0 is all masked, and state 1 + position · vocab + token shows that token there.
            code = (tokens + upload(1 + position * self.vocab, device)) * (tokens != self.vocab)
            state = code.new_zeros(len(lengths)).index_add_(0, upload(row, device), code)
            entry = entry + (state * upload(lengths, device))[upload(row[wanted], device)]
        return self.logits.index_select(0, entry)

    def _fill(self, length: int) -> None:
        rows = np.full((self.states[length], length), self.vocab)
        position, token = np.divmod(np.arange(len(rows) - 1), self.vocab)
        rows[np.arange(1, len(rows)), position] = token
        for first in range(0, len(rows), STATES_AT_ONCE):
            some = rows[first : first + STATES_AT_ONCE]
            tokens, start = upload(some.ravel(), self.logits.device), self.starts[length] + first * length
            self.logits[start : start + some.size] = self.denoise(
                tokens, np.full(len(some), length), np.zeros(len(some)), np.arange(some.size)
            )
        self.known.add(length)
