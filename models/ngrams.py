"""What followed the last few tokens in the training data, as an input to a network.

A small transformer takes many epochs to learn a list of stems or words, and then trusts it too much. Counts
hold the list at once. A training token is left out of its own counts, so the network learns what they are
worth on new data.
"""

import torch
from torch import Tensor, nn

# These are part of the checkpoint format.
SIZES = 2, 3, 4, 5, 6, 8, 11  # of the contexts, in tokens
FOLLOWERS = 16  # the most that are kept for one context
MULTIPLIER, MODULUS = 742_938_285, 2**31 - 1
BITS = 16  # an entry holds a context's hash, then this many bits of a token, then as many of a count
FIELD = 2**BITS - 1


class Ngrams(nn.Module):
    def __init__(self, entries: int, vocab: int, width: int) -> None:
        super().__init__()
        self.vocab = vocab
        self.least_count = 1  # rarer n-grams were dropped; only training needs to know
        self.entries: Tensor = nn.Buffer(torch.zeros(entries, dtype=torch.int64))  # ascending
        self.weight = nn.Parameter(torch.zeros(len(SIZES) * vocab, width))
        back = range(1, max(SIZES) + 1)
        self.back = nn.Buffer(torch.tensor(back), persistent=False)
        self.factors = nn.Buffer(torch.tensor([pow(MULTIPLIER, k, MODULUS) for k in back]), persistent=False)
        self.sizes = nn.Buffer(torch.tensor(SIZES), persistent=False)

    def contexts(self, tokens: Tensor, places: Tensor, position: Tensor, reverse: bool = False) -> Tensor:
        """(places, sizes): hashes of the tokens that lead up to each place, from its row's start at most."""
        sources = places[:, None] + (self.back if reverse else -self.back)
        symbols = (tokens[sources % len(tokens)] + 2).masked_fill(self.back > position[:, None], 1)
        return (symbols * self.factors).cumsum(1)[:, self.sizes - 1] % MODULUS

    def followers(self, contexts: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and their counts, both (..., FOLLOWERS). Spare cells have the count 0."""
        first = torch.searchsorted(self.entries, contexts << 2 * BITS)
        # Entries of other contexts, before or after, fill the window.
        window = min(FOLLOWERS, len(self.entries))
        found = self.entries.unfold(0, window, 1)[first.clamp(max=len(self.entries) - window)]
        counts = (found & FIELD) * (found >> 2 * BITS == contexts[..., None])
        return (found >> BITS & FIELD).clamp(max=self.vocab - 1), counts.float()

    def forward(
        self, tokens: Tensor, places: Tensor, position: Tensor, reach: Tensor, reverse: bool = False
    ) -> Tensor:
        """(places, width). A context that has more tokens than its place's `reach` says nothing."""
        followers, counts = self.followers(self.contexts(tokens, places, position, reverse))
        if self.training:
            counts -= (followers == tokens[places, None, None]).float()
            counts *= counts >= self.least_count
        counts *= (self.sizes.minimum(position[:, None]) <= reach[:, None])[..., None]
        # The root of each follower's share, shrunk where the context is rare. Roots of 0 are slow on a CPU.
        roots = counts * (counts.clamp(min=1) * (counts.sum(-1, keepdim=True) + 2)).rsqrt()
        by_token = roots.new_zeros(len(places), len(SIZES), self.vocab).scatter_add_(-1, followers, roots)
        return by_token.flatten(1) @ self.weight
