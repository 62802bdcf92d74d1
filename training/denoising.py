"""Training the denoiser: corrupt the data along the path, and predict it back."""

from collections.abc import Generator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.denoiser import Denoiser, Source
from jumpflow.models.devices import has_bfloat16
from jumpflow.models.layout import upload
from jumpflow.models.sequences import Floats, Ints, Sequences, rows_of
from jumpflow.training.fit import Session, fit
from jumpflow.training.recipe import choose_recipe

EPOCHS = 60  # each corruption of a row is a new example, so the denoiser overfits far later than the flow


def corrupt(
    batch: Sequences, source: Source, vocab: int, rng: np.random.Generator
) -> tuple[Ints, Floats, Ints]:
    """Each row at a uniform time: the noisy tokens, the times, and the places to predict."""
    chances, row = rng.random(len(batch.tokens)), rows_of(batch.lengths)
    if source == "mask":
        # The time is that at which one of the row's own tokens appears, so no row is left wholly clean.
        times = chances[batch.starts + rng.integers(batch.lengths)]
        hidden = chances >= times[row]
        return np.where(hidden, vocab, batch.tokens), times, np.flatnonzero(hidden)
    times = rng.random(len(batch)) * (1 - 1e-6)  # still short of 1 in float32
    noise = rng.integers(vocab, size=len(row))
    return np.where(chances >= times[row], noise, batch.tokens), times, np.arange(len(row))


def denoising_loss(denoiser: Denoiser, batch: Sequences, rng: np.random.Generator) -> tuple[Tensor, int]:
    device = denoiser.transformer.head.device
    noisy, times, wanted = corrupt(batch, denoiser.source, denoiser.vocab, rng)
    with torch.autocast(
        "cuda", torch.bfloat16, enabled=denoiser.training and device.type == "cuda" and has_bfloat16(device)
    ):
        logits = denoiser.packed(upload(noisy, device), batch.lengths, times, wanted)
    return F.cross_entropy(logits, upload(batch.tokens[wanted], device), reduction="sum"), len(wanted)


def train_denoiser(
    source: Source, operations: float, deadline: float, session: Session
) -> Generator[None, None, Denoiser]:
    corpus = session.corpus
    recipe = choose_recipe(corpus, operations, EPOCHS)
    session.progress.say(f"Denoiser: {recipe}")
    denoiser = Denoiser(recipe.size, len(corpus.tokenizer), corpus.max_length, source, recipe.dropout)
    loss = partial(denoising_loss, denoiser.to(session.device))
    yield from fit("denoiser", denoiser, loss, denoiser.transformer.cost, recipe, deadline, session)
    return denoiser
