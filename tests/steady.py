"""Training that does not depend on the machine's speed or load."""

from types import SimpleNamespace

import torch

from jumpflow.training.clock import Clock
from jumpflow.training.muon import Optimizer
from jumpflow.training.precision import Speeds

STEPS_A_SECOND = 32  # a power of two, so that times are exact
RATE = 4e10  # of matrix products, which sets the sizes of networks and batches


def steady_clock(monkeypatch):
    """Time passes only by training's steps. Return what counts them; its `after_step` may be replaced."""
    work, step = SimpleNamespace(steps=0, after_step=lambda: None), Optimizer.step

    def counted(optimizer, rate):
        step(optimizer, rate)
        work.steps += 1
        work.after_step()

    def now(_=None):
        return work.steps / STEPS_A_SECOND

    monkeypatch.setattr(Optimizer, "step", counted)
    monkeypatch.setattr(Clock, "now", now)
    monkeypatch.setattr(Speeds, "of", lambda *_: Speeds({torch.float32: RATE, torch.bfloat16: RATE}))
    return work


def minutes_for(steps):
    return steps / STEPS_A_SECOND / 60
