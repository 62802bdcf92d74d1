"""Plain Euler, with no plan and nothing skipped: the reference for the sampler."""

import math
from collections import defaultdict

import numpy as np
import torch

from tests.support import all_rows


def arbitrary_denoiser(vocab, timed):
    """Logits that are an unrelated function of every (row, time, position), so that no slip can cancel."""

    def denoise(tokens, lengths, times, wanted):
        position = np.concatenate([np.arange(length) for length in lengths])
        row = np.arange(len(lengths)).repeat(lengths)
        state = np.bincount(row, (tokens.numpy() + 1.0) * (vocab + 2) ** position) + timed * 7.7 * times
        phase = (12.9898 * state[row] + 4.1414 * position)[wanted, None] * np.arange(1, vocab + 1)
        return torch.from_numpy(2 * np.sin(phase)).float()

    return denoise


def euler_law(denoise, source, vocab, length, steps, temperature=1.0):
    """The exact probability of every output of `steps` Euler steps."""
    law = {(vocab,) * length: 1.0}
    if source == "uniform":
        law = dict.fromkeys(all_rows(vocab, length), vocab**-length)
    for step in range(steps):
        t, h = step / steps, 1 / steps
        alpha = 1 if step == steps - 1 else h / (1 - t)
        after = defaultdict(float)
        for state, mass in law.items():
            logits = denoise(torch.tensor(state), np.array([length]), np.array([t]), np.arange(length))
            posterior = np.pad((logits.double() / temperature).softmax(-1).numpy(), [(0, 0), (0, 1)])
            stay = np.eye(vocab + 1)[list(state)]
            if source == "mask":
                revealed = np.array(state) != vocab
                posterior[revealed] = stay[revealed]
            moves = alpha * posterior + (1 - alpha) * stay
            for target in all_rows(vocab + 1, length):
                if chance := math.prod(moves[position, token] for position, token in enumerate(target)):
                    after[target] += mass * chance
        law = after
    return dict(law)
