"""Counting the n-grams of the training data."""

import torch

from jumpflow.models.layout import upload
from jumpflow.models.ngrams import BITS, FIELD, FOLLOWERS, Ngrams
from jumpflow.models.sequences import Sequences, positions_of

MOST_ENTRIES = 4_000_000  # of 8 bytes each


def count_ngrams(data: Sequences, vocab: int, width: int, device: torch.device) -> Ngrams:
    """Where there are too many, the rarest go: all those of one count together."""
    ngrams = Ngrams(0, vocab, width).to(device)
    tokens, position = upload(data.tokens, device).long(), upload(positions_of(data.lengths), device)
    pieces = torch.arange(len(tokens), device=device).split(2**14)
    contexts = torch.cat([ngrams.contexts(tokens, places, position[places]).int() for places in pieces])
    by_size = [(each.long() << BITS | tokens).unique(return_counts=True) for each in contexts.T]
    entries = torch.cat([keys << BITS | counts.clamp(max=FIELD) for keys, counts in by_size])
    if len(entries) > MOST_ENTRIES:
        ngrams.least_count = 1 + int((entries & FIELD).kthvalue(len(entries) - MOST_ENTRIES).values)
        entries = entries[entries & FIELD >= ngrams.least_count]

    # In order of context, and within one from the commonest follower down.
    entries = entries[((entries >> 2 * BITS << BITS) - (entries & FIELD)).argsort()]
    context = entries >> 2 * BITS
    rank = torch.arange(len(entries), device=device) - torch.searchsorted(context, context)
    ngrams.entries = entries[rank < FOLLOWERS].sort().values
    return ngrams
