"""Embeddings of the last few tokens taken together, looked up by a hash.

A small transformer takes many epochs to learn a list of stems or words. This table holds them at once, and
costs no multiplications.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The hash is part of the checkpoint format. It has a factor for each token back, so n runs from 2 to 5.
FACTORS = 1_103_515_245, 742_938_285, 950_706_376, 1_226_874_159, 1_343_714_438
MODULUS = 2**31 - 1
DROPOUT = 0.5  # of whole n-grams: most long ones are new outside the training data


class Ngrams(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(rows, width))
        self.back = nn.Buffer(torch.arange(1, len(FACTORS) + 1), persistent=False)
        self.factors = nn.Buffer(torch.tensor(FACTORS), persistent=False)

    def forward(self, tokens: Tensor, places: Tensor, reach: Tensor, reverse: bool) -> Tensor:
        """(places, width), from the tokens before each place or after it. Each sees at most its `reach`."""
        sources = places[:, None] + (self.back if reverse else -self.back)
        symbols = (tokens[sources % len(tokens)] + 2).masked_fill(self.back > reach[:, None], 1)
        rows = (symbols * self.factors).cumsum(1)[:, 1:] % MODULUS % len(self.table)
        embedded = F.embedding(rows, self.table)
        return F.dropout1d(embedded, DROPOUT, self.training).sum(1)
