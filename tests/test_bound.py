"""The denoiser's bound and its losses, against enumeration."""

import itertools
import math

import numpy as np
import pytest

from jumpflow.models.bound import Estimate
from jumpflow.models.sampler import Sampler
from jumpflow.models.schedules import SCHEDULES
from jumpflow.training.denoising import denoising_loss
from tests.euler import arbitrary_denoiser, chances, euler_law, posterior_at, true_denoiser
from tests.support import CPU, all_rows, pack, random_denoiser

ROWS = all_rows(2, 3)


def estimate(denoise, source, steps=1, schedule="linear"):
    sampler = Sampler(denoise, source, 2, CPU, schedule=SCHEDULES[schedule])
    return Estimate(pack(ROWS), 40_000, seed=0).make(sampler, steps)


def assert_near(estimated, truth):
    assert (abs(estimated.means - truth) < 4.5 * estimated.standard_errors + 1e-5).all()
    assert estimated.standard_errors.max() < 0.06


def by_order(denoise, row):
    """The log-probability of the row for each order of revealing its tokens."""

    def term(order, count):
        state = [token if d in order[:count] else 2 for d, token in enumerate(row)]
        return math.log(posterior_at(denoise, state, 0)[order[count], row[order[count]]])

    return np.array([sum(term(order, n) for n in range(3)) for order in itertools.permutations(range(3))])


def test_the_mask_bound_is_the_mean_over_orders_and_below_the_many_step_sampler():
    denoise = arbitrary_denoiser(2, timed=False)
    truth, law = (
        np.array([by_order(denoise, row).mean() for row in ROWS]),
        euler_law(denoise, "mask", 2, 3, 99),
    )
    assert_near(estimate(denoise, "mask"), truth)
    assert (truth < np.log([law[row] for row in ROWS])).all()


def test_the_mask_bound_is_tight_for_the_true_denoiser():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(8))
    denoise = true_denoiser(dict(zip(ROWS, probabilities, strict=True)), "mask", 2)
    assert_near(estimate(denoise, "mask"), np.log(probabilities))


def over_all_paths(denoise, row, steps, schedule):
    """E log p(path)/q(path), where p is Euler's chain and q is the chain that is told the row."""
    law, total = dict.fromkeys(ROWS, 1 / 8), 0
    for step in range(steps):
        level, forth, _ = chances(step, steps, schedule, 0)
        after = dict.fromkeys(ROWS, 0)
        for state, target in itertools.product(ROWS, ROWS):
            stay = (1 - forth) * np.equal(state, target)
            q = np.prod(stay + forth * np.equal(row, target))
            p = np.prod(stay + forth * posterior_at(denoise, state, level)[range(3), target])
            if q > 0:
                total += law[state] * q * math.log(p / q)
                after[target] += law[state] * q
        law = after
    return total


@pytest.mark.parametrize(("steps", "schedule"), [(1, "linear"), (4, "linear"), (3, "cosine")])
def test_the_uniform_bound_is_the_sum_over_all_paths_and_below_the_sampler_of_those_steps(steps, schedule):
    denoise = arbitrary_denoiser(2, timed=True)
    truth = np.array([over_all_paths(denoise, row, steps, schedule) for row in ROWS])
    law = euler_law(denoise, "uniform", 2, 3, steps, schedule=schedule)
    assert_near(estimate(denoise, "uniform", steps, schedule), truth)
    assert (truth < np.log([law[row] for row in ROWS])).all()


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_under_the_mask_source_the_generalized_kl_is_the_bound(schedule):
    denoiser, row = random_denoiser(vocab=2, schedule=SCHEDULES[schedule]).train(), (0, 1, 1)
    loss, _ = denoising_loss(denoiser, pack([row] * 20_000), np.random.default_rng(0), "generalized-kl")
    assert float(loss) / 20_000 == pytest.approx(-by_order(denoiser.packed, row).mean(), rel=0.02)
