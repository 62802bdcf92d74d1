"""Training the denoiser: corrupt the data along the path, and predict it back."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.denoiser import Denoiser, Source, as_given
from jumpflow.models.encoder import EncoderSize
from jumpflow.models.layout import upload
from jumpflow.models.model import Model
from jumpflow.models.schedules import LINEAR, SCHEDULES, Schedule, ScheduleName
from jumpflow.models.sequences import (
    NO_LABEL,
    Bools,
    Floats,
    Ints,
    Sequences,
    positions_of,
    ranks_of,
    rows_of,
)
from jumpflow.models.transformer import Size
from jumpflow.training.corpus import Corpus
from jumpflow.training.fit import Goal, Session, fit
from jumpflow.training.inheriting import inherit
from jumpflow.training.recipe import choose_recipe

LossName = Literal["cross-entropy", "generalized-kl"]

EPOCHS = 60  # each corruption of a row is a new example, so the denoiser overfits far later than the flow
LATEST = 1 - 1e-3  # the rate has no bound at t = 1
UNLABELLED = 0.15  # the share of rows whose label is dropped, which guidance needs
WITH_GIVEN = 0.2  # the share that have some tokens held clean under the uniform source, which infilling needs


@dataclass(frozen=True)
class DenoiserChoices:
    source: Source | None = None  # None: the mask, or the origin's
    schedule: ScheduleName = "linear"
    loss: LossName = "cross-entropy"


class Corrupted(NamedTuple):
    tokens: Ints
    levels: Floats  # of each row
    wanted: Ints  # the places to predict
    rates: Floats  # of each row: its weight in the generalized KL


def held_clean(lengths: Ints, rng: np.random.Generator) -> Bools:
    """In some rows, all but a stretch, as around a prefix and a suffix; or scattered, as in a template."""
    row, kind = rows_of(lengths), rng.random(len(lengths)) / WITH_GIVEN
    counts = rng.integers(lengths) * (kind < 1)
    at_start = (counts * rng.uniform(-0.5, 2, len(lengths)).clip(0, 1)).round()
    from_suffix = (positions_of(lengths) + (counts - at_start)[row]) % lengths[row]
    order = np.where(kind[row] < 0.6, from_suffix, ranks_of(rng.random(len(row)), lengths))
    return np.asarray(order < counts[row])


def corrupt(
    batch: Sequences, source: Source, schedule: Schedule, vocab: int, rng: np.random.Generator
) -> Corrupted:
    """Each row at a uniform time."""
    lengths, row = batch.lengths, rows_of(batch.lengths)
    chances, times = rng.random(len(row)), rng.random(len(batch))
    if source == "mask":
        # The number hidden is rounded up, so that no row is left wholly clean with nothing to teach.
        counts = np.maximum(1, np.ceil(lengths * (1 - schedule.level(times))))
        hidden, shares = ranks_of(chances, lengths) < counts[row], counts / lengths
        return Corrupted(
            np.where(hidden, vocab, batch.tokens), 1 - shares, np.flatnonzero(hidden), 1 / shares
        )
    levels = schedule.level(times := LATEST * times)
    noisy = np.where(chances < levels[row], batch.tokens, rng.integers(vocab, size=len(row)))
    held = held_clean(lengths, rng)
    noisy[held] = as_given(batch.tokens[held], source, vocab)
    return Corrupted(noisy, levels, np.flatnonzero(~held), schedule.rate(times))


def generalized_kl(logits: Tensor, clean: Tensor, noisy: Tensor, rates: Tensor) -> Tensor:
    """Each token's divergence between its velocity and one that knows the clean token (Shaul et al. 2024)."""
    log_probabilities = F.pad(logits.log_softmax(-1), (0, 1), value=-torch.inf)  # the mask is never predicted
    of_clean, of_noisy = log_probabilities.gather(1, torch.stack([clean, noisy], 1)).unbind(1)
    return -rates * (of_noisy.exp() + torch.where(noisy == clean, -1, of_clean))


def denoising_loss(
    denoiser: Denoiser, batch: Sequences, rng: np.random.Generator, name: LossName = "cross-entropy"
) -> tuple[Tensor, int]:
    """Validation is always by cross-entropy, which is far less noisy."""
    device, by_kl = denoiser.transformer.head.device, name == "generalized-kl" and denoiser.training
    # Under the mask source the divergence is the same for every schedule, and `rates` are the linear one's.
    schedule = LINEAR if by_kl and denoiser.source == "mask" else denoiser.schedule
    noisy, levels, wanted, rates = corrupt(batch, denoiser.source, schedule, denoiser.vocab, rng)
    labels = batch.labels
    if labels is not None and denoiser.training:
        labels = np.where(rng.random(len(batch)) < UNLABELLED, NO_LABEL, labels.astype(np.int64))
    logits = denoiser.packed(upload(noisy, device), batch.lengths, levels, wanted, labels)
    clean = upload(batch.tokens[wanted], device)
    if not by_kl:
        return F.cross_entropy(logits, clean, reduction="sum"), len(wanted)
    weights = upload(rates.repeat(batch.lengths)[wanted], device).float()
    return generalized_kl(logits, clean, upload(noisy[wanted], device), weights).sum(), len(wanted)


def new_denoiser(
    choices: DenoiserChoices, size: Size | EncoderSize, dropout: float, corpus: Corpus, origin: Model | None
) -> Denoiser:
    source = origin.need_denoiser().source if origin else choices.source or "mask"
    shape = size, len(corpus.tokenizer), corpus.max_length
    denoiser = Denoiser(*shape, source, dropout, SCHEDULES[choices.schedule], len(corpus.labels))
    if origin:
        inherit(denoiser, origin.need_denoiser(), corpus, origin)
    return denoiser


def train_denoiser(
    choices: DenoiserChoices, operations: float, deadline: float, session: Session
) -> Generator[None, None, Denoiser]:
    corpus, origin = session.corpus, session.origin
    parent = origin.need_denoiser().transformer if origin else None
    recipe = choose_recipe(corpus, operations, EPOCHS, parent)
    session.progress.say(f"Denoiser: {recipe}")
    denoiser = new_denoiser(choices, recipe.size, recipe.dropout, corpus, origin)
    loss = partial(denoising_loss, denoiser.to(session.device), name=choices.loss)
    yield from fit(Goal("denoiser", denoiser, loss, denoiser.transformer.cost), recipe, deadline, session)
    return denoiser
