"""The velocity and the loss against Meta's package, which comes with the extra `benchmark`."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from jumpflow.models.schedules import SCHEDULES
from jumpflow.training.denoising import generalized_kl

paths = pytest.importorskip("flow_matching.path")
losses = pytest.importorskip("flow_matching.loss")


def their_path(name):
    def cosine(t):
        """Their cosine scheduler is not convex, so autograd gives this one's derivatives."""
        level = 1 - torch.cos((t := t.clone().requires_grad_()) * torch.pi / 2)
        (slope,), level = torch.autograd.grad(level.sum(), t), level.detach()
        return paths.scheduler.SchedulerOutput(level, 1 - level, slope, -slope)

    class Cosine(paths.scheduler.ConvexScheduler):
        __call__, kappa_inverse = staticmethod(cosine), None

    power = {"linear": 1.0, "polynomial": 2.0}.get(name)
    return paths.MixtureDiscreteProbPath(
        paths.scheduler.PolynomialConvexScheduler(power) if power else Cosine()
    )


@pytest.fixture
def batch():
    torch.manual_seed(0)
    times = torch.arange(1, 10, dtype=torch.float64) / 10
    return torch.randn(9, 6, 4).double(), torch.randint(4, (9, 6)), torch.randint(4, (9, 6)), times


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_small_euler_step_follows_their_velocity(batch, name):
    (logits, _, noisy, times), steps = batch, 10**6
    chance = SCHEDULES[name].jump_chances(steps)[0][np.arange(1, 10) * steps // 10]
    change = torch.from_numpy(chance)[:, None, None] * (logits.softmax(-1) - F.one_hot(noisy, 4))
    velocity = their_path(name).posterior_to_velocity(logits, noisy, times)
    torch.testing.assert_close(change * steps, velocity, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_the_generalized_kl_is_theirs(batch, name, masked):
    logits, clean, noisy, times = batch
    noisy = torch.full_like(noisy, 4) if masked else noisy
    rates = torch.from_numpy(SCHEDULES[name].rate(times.numpy())).repeat_interleave(6)
    ours = generalized_kl(logits.flatten(0, 1), clean.flatten(), noisy.flatten(), rates)
    loss = losses.MixturePathGeneralizedKL(their_path(name), reduction="none")
    torch.testing.assert_close(ours, loss(F.pad(logits, (0, 1), value=-1e9), clean, noisy, times).flatten())
