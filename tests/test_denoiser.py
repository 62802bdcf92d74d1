"""Every way to run the denoiser gives the logits of the plain way: one row, all positions."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.graphs import Bucketed, bucket
from jumpflow.models.layout import Layout
from jumpflow.models.onnx_writer import Int8Graph
from jumpflow.models.randomness import sample_keys
from jumpflow.models.runs import Options
from jumpflow.models.runtime import accelerate, session
from jumpflow.models.sampler import Sampler
from jumpflow.service.served import fastest_sampler
from jumpflow.training.denoising import denoising_loss
from jumpflow.training.fit import mean_bits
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


@pytest.mark.parametrize("source", ["mask", "uniform"])
@pytest.mark.parametrize("lengths", [[8, 3, 5, 8, 2], [6, 6, 6]])
def test_int8_is_close_and_not_the_same(source, lengths):
    denoiser, arguments = random_denoiser(source), random_pass(lengths, seed=1)
    exact = denoiser.packed(*arguments).softmax(-1)
    accelerate(denoiser, threads=1, int8=True)
    assert 1e-4 < (denoiser.packed(*arguments).softmax(-1) - exact).abs().mean() < 0.03


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_reduced_precision_costs_a_trained_model_under_a_hundredth_of_a_bit(precision):
    model = checkpoint.load(EMBEDDED["names"])
    denoiser, keys = model.denoiser, sample_keys(0, 200)
    names = Sampler.of(denoiser).sample(keys, np.full(200, 6), Options(64))
    exact = mean_bits(partial(denoising_loss, denoiser), names)
    fastest_sampler(denoiser, precision, threads=1)
    assert 0 < abs(mean_bits(partial(denoising_loss, denoiser), names) - exact) < 0.01


def test_int8_is_refused_where_it_cannot_run():
    with pytest.raises(InputError, match="int8 needs --device cpu"):
        fastest_sampler(random_denoiser("mask"), "int8", threads=1, compiled=True)


def test_int8_rounds_a_row_the_same_beside_a_far_larger_one_and_shows_a_nan():
    op, weight = Int8Graph(), torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    x = op.input("x", 2, TensorProto.FLOAT)
    run = session(
        op.serialized(op.add_activated(op.add_product(torch.zeros(3), x, weight), x, weight)), 1
    ).run
    row = np.linspace(-1, 1, 8, dtype=np.float32)
    (beside,), (alone,) = (
        run(None, {"x": np.stack([row, 1e6 * row, np.nan * row])}),
        run(None, {"x": row[None]}),
    )
    assert np.array_equal(beside[0], alone[0]) and np.isnan(beside[2]).all()
    assert alone[0] == pytest.approx((row + row.clip(0) ** 2) @ weight.numpy(), abs=0.06)


@pytest.mark.parametrize(("source", "depends"), [("mask", False), ("uniform", True)])
def test_only_the_uniform_source_sees_the_time(source, depends):
    denoiser, (tokens, lengths, times, wanted) = random_denoiser(source), random_pass([5], seed=1)
    early, late = (denoiser.packed(tokens, lengths, t, wanted) for t in (times / 2, times))
    assert torch.equal(early, late) != depends


def test_buckets_are_few_and_waste_at_most_a_third():
    assert all(size <= bucket(size) < 1.5 * size for size in range(1, 4097))
    assert len({bucket(size) for size in range(1, 4097)}) == 24
