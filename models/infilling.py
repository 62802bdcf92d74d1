"""How long a sample is, given its prefix and suffix: p(length) · p(given tokens | length), normalized.

Merely keeping the lengths that fit would be far off. A prefix that opens a ring needs room to close it.
"""

import numpy as np
import torch

from jumpflow.models.denoiser import as_given
from jumpflow.models.layout import upload
from jumpflow.models.plan import noise
from jumpflow.models.randomness import fork, uniforms
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Ints, Sequences, positions_of
from jumpflow.models.tokenizer import BLANK

MOST_PROBES = 48  # lengths that the network is asked about; the rest are interpolated
MOST_LINKS = 16  # in the chain rule; where more tokens are given, several share a link


def probe_lengths(probabilities: Floats, least: int) -> Ints:
    """All that fit or, of many, the likeliest and a spread that is densest among the shortest."""
    lengths = np.arange(least, len(probabilities) + 1)
    if len(lengths) <= MOST_PROBES:
        return lengths
    cumulative, half = probabilities[least - 1 :].cumsum(), MOST_PROBES // 2
    likely = cumulative.searchsorted(np.linspace(0, cumulative[-1], half))
    return lengths[np.union1d(likely, np.geomspace(1, len(lengths), half).astype(np.int64) - 1)]


def posterior(prior: Floats, probes: Ints, evidence: Floats) -> Floats:
    """A prior (groups, max_length), and log p(given | group, length) at the probes -> the posterior."""
    lengths = np.arange(1, prior.shape[1] + 1)
    if not np.isfinite(evidence).all():
        raise FloatingPointError("the model gave logits that are not finite")
    logs = np.log(prior) + [np.interp(lengths, probes, each, left=-np.inf) for each in evidence]
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def links_for(given: int) -> int:
    return min(given, MOST_LINKS)


@torch.inference_mode()
def link_terms(sampler: Sampler, batch: Sequences, links: Ints) -> Floats:
    """One link of the chain rule for each row: its given tokens, with those of earlier links shown.

    The other tokens' terms are 0. Links take the given tokens in turn, so neighbours seldom share one.
    """
    lengths, given, device = batch.lengths, batch.tokens != BLANK, sampler.device
    before = given.cumsum() - given
    turn = (before - before[batch.starts].repeat(lengths)) % MOST_LINKS - links.repeat(lengths)
    (wanted,) = (given & (turn == 0)).nonzero()
    numbers = uniforms(fork(np.zeros(1, np.uint64), positions_of(lengths)))
    shown = as_given(batch.tokens, sampler.source, sampler.vocab)
    tokens = np.where(given & (turn < 0), shown, noise(numbers, sampler.source, sampler.vocab))
    logits = sampler.denoise(upload(tokens, device), lengths, np.zeros(len(batch)), wanted, batch.labels)
    terms = np.zeros(len(tokens))
    clean = logits.log_softmax(-1).gather(1, upload(batch.tokens[wanted, None], device))
    terms[wanted] = clean.flatten().numpy(force=True)
    return terms
