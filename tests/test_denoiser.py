"""Every way to run the denoiser gives the logits of the plain way: one row, all positions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jumpflow.models.graphs import Bucketed, bucket
from jumpflow.models.layout import Layout
from jumpflow.models.runtime import accelerate
from tests.support import CPU, random_denoiser, random_pass


def row_by_row(denoiser, tokens, lengths, times, wanted):
    rows = zip(tokens.split(lengths.tolist()), torch.tensor(times).float().split(1), strict=True)
    return torch.cat([denoiser(row, t, Layout.packed(np.array([len(row)]), CPU)) for row, t in rows])[wanted]


@pytest.mark.parametrize("source", ["mask", "uniform"])
@given(st.lists(st.integers(1, 40) | st.integers(3, 4), min_size=1, max_size=9), st.integers(0, 99))
def test_a_row_is_unchanged_by_its_neighbours_pruning_buckets_or_the_runtime(source, lengths, seed):
    denoiser, arguments = random_denoiser(source, max_length=40), random_pass(lengths, seed)
    plain = row_by_row(denoiser, *arguments)
    torch.testing.assert_close(denoiser.packed(*arguments), plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(Bucketed(denoiser)(*arguments), plain, atol=1e-4, rtol=1e-4)
    accelerate(denoiser, threads=1)
    torch.testing.assert_close(denoiser.packed(*arguments), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the compiler's own
def test_the_compiled_denoiser_agrees():
    denoiser = random_denoiser("uniform", max_length=12)
    compiled = Bucketed(denoiser, compiled=True)
    for lengths in [3, 7, 5], [9, 2, 9, 4]:
        arguments = random_pass(lengths, seed=1)
        with torch.inference_mode():
            torch.testing.assert_close(
                compiled(*arguments), row_by_row(denoiser, *arguments), atol=1e-4, rtol=1e-4
            )


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_bfloat16_is_close_and_not_the_same(source):
    denoiser, arguments = random_denoiser(source), random_pass([8, 3, 5, 8, 2], seed=1)
    exact = denoiser.packed(*arguments).softmax(-1)
    denoiser.transformer.narrow(torch.bfloat16)
    assert 0 < (denoiser.packed(*arguments).softmax(-1) - exact).abs().max() < 0.1


@pytest.mark.parametrize(("source", "depends"), [("mask", False), ("uniform", True)])
def test_only_the_uniform_source_sees_the_time(source, depends):
    denoiser, (tokens, lengths, times, wanted) = random_denoiser(source), random_pass([5], seed=1)
    early, late = (denoiser.packed(tokens, lengths, t, wanted) for t in (times / 2, times))
    assert torch.equal(early, late) != depends


def test_buckets_are_few_and_waste_at_most_a_third():
    assert all(size <= bucket(size) < 1.5 * size for size in range(1, 4097))
    assert len({bucket(size) for size in range(1, 4097)}) == 24
