"""`python -m tests.steady_rank train ...`: the command line, alone or under torchrun, without chance.

Ranks draw their own noise, so here a row's corruption depends on the row alone. The environment's FAULT, such
as `1 SIGTERM 9`, has a rank signal itself after a step.
"""

import os
import signal

import numpy as np
import pytest
import torch

from jumpflow import cli
from jumpflow.training import denoising
from jumpflow.training.precision import Speeds
from tests.steady import RATE, steady_clock


def corrupt(batch, source, schedule, vocab, rng):
    hidden = batch.tokens % 2 == 0
    hidden[batch.starts] = True
    halves = np.full(len(batch), 0.5)
    return denoising.Corrupted(np.where(hidden, vocab, batch.tokens), halves, np.flatnonzero(hidden), halves)


if __name__ == "__main__":
    work = steady_clock(patch := pytest.MonkeyPatch())
    rate = RATE / int(os.environ.get("WORLD_SIZE", 1))  # so that any number of ranks choose the same batches
    patch.setattr(Speeds, "of", lambda *_: Speeds({torch.float32: rate}))
    patch.setattr(denoising, "corrupt", corrupt)
    rank, name, step = os.environ.get("FAULT", "none none 0").split()
    if rank == os.environ.get("RANK"):
        work.after_step = lambda: work.steps == int(step) and os.kill(os.getpid(), getattr(signal, name))
    cli.main()
