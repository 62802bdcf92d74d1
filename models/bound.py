"""The denoiser's lower bound (ELBO) on log p(y | length), estimated by corrupting y at random.

Under the mask source it bounds the sampler in the limit of many steps. Under the uniform source that limit
can diverge, so it bounds the sampler of a given number of steps.
"""

from collections.abc import Iterator

import numpy as np
import torch

from jumpflow.models.layout import upload
from jumpflow.models.plan import NOISE, noise
from jumpflow.models.randomness import Keys, fork, sample_keys, uniforms
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length, positions_of, ranks_of, rows_of


@torch.inference_mode()
def bound_terms(sampler: Sampler, steps: int, batch: Sequences, keys: Keys) -> Floats:
    """A term for each token. A row's terms sum to an unbiased estimate of its bound."""
    token_keys = fork(keys.repeat(batch.lengths), positions_of(batch.lengths))
    if sampler.source == "mask":
        return mask_terms(sampler, batch, uniforms(keys), token_keys)
    return uniform_terms(sampler, steps, batch, uniforms(keys), token_keys)


def mask_terms(sampler: Sampler, batch: Sequences, numbers: Floats, keys: Keys) -> Floats:
    """Hide k positions, k uniform on 1 … L, and take L times their mean log-probability."""
    lengths, row, device = batch.lengths, rows_of(batch.lengths), sampler.device
    counts = 1 + (numbers * lengths).astype(np.int64)
    hidden = ranks_of(uniforms(keys), lengths) < counts[row]
    noisy = upload(np.where(hidden, sampler.vocab, batch.tokens), device)
    logits = sampler.denoise(noisy, lengths, 1 - counts / lengths, np.flatnonzero(hidden), batch.labels)
    clean = logits.log_softmax(-1).gather(1, upload(batch.tokens[hidden, None], device))
    terms = np.zeros(len(row))
    terms[hidden] = clean.flatten().numpy(force=True)
    return terms * (lengths / counts)[row]


def uniform_terms(sampler: Sampler, steps: int, batch: Sequences, numbers: Floats, keys: Keys) -> Floats:
    """For one step of N, −N times the divergence of Euler's step from a step that knows y.

    The last step redraws every position, so its divergence is the reconstruction term.
    """
    row, device, step = rows_of(batch.lengths), sampler.device, (numbers * steps).astype(np.int64)
    levels, chance = sampler.schedule.level(step / steps), sampler.schedule.jump_chances(steps)[0][step][row]
    source = noise(uniforms(fork(keys, NOISE)), "uniform", sampler.vocab)
    noisy = np.where(uniforms(keys) < levels[row], batch.tokens, source)
    logits = sampler.denoise(upload(noisy, device), batch.lengths, levels, np.arange(len(row)), batch.labels)
    both = logits.log_softmax(-1).gather(1, upload(np.stack([batch.tokens, noisy], 1), device))
    clean, own = both.double().numpy(force=True).T
    stay = np.maximum(1 - chance, 1e-300)
    with np.errstate(invalid="ignore"):  # a NaN is reported with its sequence
        stays = np.logaddexp(np.log(stay), np.log(chance) + own)  # Euler's log-probability of no change
    if_noisy = stay * (stays - np.log(stay)) + chance * clean
    return np.asarray(steps * np.where(noisy == batch.tokens, stays, if_noisy))


class Estimate:
    """The bounds of some sequences, each from several independent draws."""

    def __init__(self, data: Sequences, draws: int, seed: int) -> None:
        self.data, self.draws, self.keys = data, draws, sample_keys(seed, len(data))
        self.values = np.empty((len(data), draws))

    def parts(self, tokens: int) -> Iterator[tuple[Ints, Sequences, Keys]]:
        """The work, in batches: places in `values`, and a sequence and a key for each."""
        for trials in cut_by_length(self.data.lengths.repeat(self.draws), tokens):
            rows, draws = np.divmod(trials, self.draws)
            yield trials, self.data.take(rows), fork(self.keys[rows], draws)

    def record(self, trials: Ints, batch: Sequences, terms: Floats) -> None:
        self.values.flat[trials] = np.add.reduceat(terms, batch.starts)

    def make(self, sampler: Sampler, steps: int) -> "Estimate":
        """With no scheduler: one pass after another."""
        for trials, batch, keys in self.parts(2048):
            self.record(trials, batch, bound_terms(sampler, steps, batch, keys))
        return self

    @property
    def means(self) -> Floats:
        return np.asarray(self.values.mean(1))

    @property
    def standard_errors(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(self.values.std(1, ddof=1) / self.draws**0.5)
