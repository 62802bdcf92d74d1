"""Plain Euler, with no plan and nothing skipped: the reference for the sampler."""

import itertools
import math
from collections import defaultdict

import numpy as np
import torch

LEVELS = {
    "linear": lambda t: t,
    "polynomial": lambda t: t**2,
    "cosine": lambda t: 1 - math.cos(math.pi * t / 2),
}


def arbitrary_denoiser(vocab, timed):
    """Logits that are an unrelated function of every (row, time, position), so that no slip can cancel."""

    def denoise(tokens, lengths, times, wanted, labels=None):
        position = np.concatenate([np.arange(length) for length in lengths])
        row = np.arange(len(lengths)).repeat(lengths)
        state = np.bincount(row, (tokens.numpy() + 1.0) * (vocab + 2) ** position) + timed * 7.7 * times
        phase = (12.9898 * state[row] + 4.1414 * position)[wanted, None] * np.arange(1, vocab + 1)
        return torch.from_numpy(2 * np.sin(phase)).float()

    return denoise


def true_denoiser(law, source, vocab):
    """Bayes' rule for a law over rows of one length."""
    rows, prior = np.array(list(law)), np.array(list(law.values()))

    def denoise(tokens, lengths, levels, wanted, labels=None):
        seen, levels = tokens.numpy().reshape(len(lengths), 1, -1), levels[:, None, None]
        if source == "mask":
            likelihood = (seen == rows) | (seen == vocab)
        else:
            likelihood = levels * (seen == rows) + (1 - levels) / vocab
        posterior = np.einsum("bs,slv->blv", prior * likelihood.prod(-1), np.eye(vocab)[rows])
        return torch.from_numpy(np.log(posterior.reshape(-1, vocab)[wanted] + 1e-300)).float()

    return denoise


def chances(step, steps, schedule, corrector):
    """The level, and the chances of a redraw from the denoiser and from the source."""
    now, after = (
        LEVELS[schedule](step / steps),
        1 if step == steps - 1 else LEVELS[schedule]((step + 1) / steps),
    )
    back = min(corrector / steps, 1 - after)
    return now, (after - now + back * now) / (1 - now), back


def posterior_at(denoise, state, level, temperature=1.0):
    """With a last column, of zeros, for the mask."""
    logits = denoise(torch.tensor(state), np.array([len(state)]), np.array([level]), np.arange(len(state)))
    return np.pad((logits.double() / temperature).softmax(-1).numpy(), [(0, 0), (0, 1)])


def spread(law, mass, moves):
    """Add the outcomes of independent moves (positions, tokens)."""
    for target in itertools.product(*(np.flatnonzero(row > 1e-14).tolist() for row in moves)):
        law[target] += mass * math.prod(moves[position, token] for position, token in enumerate(target))


def euler_law(denoise, source, vocab, length, steps, temperature=1.0, schedule="linear", corrector=0):
    """The exact probability of every output of `steps` Euler steps."""
    noise = np.eye(vocab + 1)[vocab] if source == "mask" else np.append(np.full(vocab, 1 / vocab), 0)
    spread(law := defaultdict(float), 1, np.tile(noise, (length, 1)))
    for step in range(steps):
        level, forth, back = chances(step, steps, schedule, corrector)
        after = defaultdict(float)
        for state, mass in law.items():
            posterior, stay = posterior_at(denoise, state, level, temperature), np.eye(vocab + 1)[list(state)]
            if source == "mask":
                revealed = np.array(state) != vocab
                posterior[revealed] = stay[revealed]
            spread(after, mass, forth * posterior + back * noise + (1 - forth - back) * stay)
        law = after
    return dict(law)


def confidence_law(denoise, vocab, length, steps, corrector):
    """The same under the mask source, with as many tokens revealed as Euler would, but the surest ones."""
    law = {(vocab,) * length: 1.0}
    for step in range(steps):
        level, forth, back = chances(step, steps, "linear", corrector)
        after = defaultdict(float)
        for state, mass in law.items():
            posterior, stay = posterior_at(denoise, state, level), np.eye(vocab + 1)[list(state)]
            masked = sorted(
                (d for d in range(length) if state[d] == vocab), key=lambda d: -posterior[d].max()
            )
            for count in range(len(masked) + 1):
                moves = (1 - back) * stay + back * np.eye(vocab + 1)[vocab]
                moves[masked[:count]] = posterior[masked[:count]]
                chance = math.comb(len(masked), count) * forth**count * (1 - forth) ** (len(masked) - count)
                spread(after, mass * chance, moves)
        law = after
    return dict(law)
