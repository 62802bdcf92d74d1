import numpy as np
import pytest
import torch
from torch.nn import functional as F

from jumpflow.models.flow import Layer
from jumpflow.models.layout import Layout
from jumpflow.models.runtime import accelerate
from jumpflow.models.stages import StageNetwork
from jumpflow.training.straight_through import TEMPERATURE, negative_loglik, subtract
from tests.support import CPU, TINY, all_rows, pack, random_flow, random_model, scrambled

STACKS = [(False,), (True,), (False, True, False)]


@pytest.mark.parametrize("directions", STACKS)
@pytest.mark.parametrize("vocab", [2, 5, 6])
def test_the_flow_is_a_bijection_that_inverts_exactly(vocab, directions):
    flow, data = random_flow(vocab, directions=directions), pack(all_rows(vocab, 4) + all_rows(vocab, 2))
    y = torch.from_numpy(data.tokens)
    x = flow.to_latent(y, data.lengths)
    assert len(((y - x) % vocab).unique()) > 1, "the layers are trivial"
    assert torch.equal(flow.to_data(x, data.lengths), y)
    assert torch.equal(flow.to_latent(flow.to_data(y, data.lengths), data.lengths), y)


@pytest.mark.parametrize("base_stages", [1, None])
@pytest.mark.parametrize("directions", STACKS)
@pytest.mark.parametrize(("vocab", "length"), [(2, 7), (5, 4), (6, 3), (27, 2)])
def test_probabilities_of_one_length_sum_to_one(vocab, length, directions, base_stages):
    terms = random_flow(vocab, 8, directions, base_stages).score(pack(all_rows(vocab, length)), tokens=300)
    assert np.exp(terms.reshape(-1, length).sum(1)).sum() == pytest.approx(1, abs=1e-5)


def test_probabilities_of_all_lengths_sum_to_one():
    model = random_model(max_length=5)
    data = pack([row for length in range(1, 6) for row in all_rows(3, length)])
    assert np.exp(model.logliks(data, model.flow.score(data))).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("stages", [1, 2, 3, 7])
def test_a_prediction_depends_on_earlier_stages_alone(stages, reverse):
    network, layout = (
        scrambled(StageNetwork(TINY, 3, 7, stages, reverse)),
        Layout.packed(np.array([7, 4]), CPU),
    )
    tokens = torch.zeros(11, dtype=torch.long)
    stage = [(6 - d if reverse else d) % stages for d in range(7)]
    before = network(tokens, layout)
    for changed in range(7):
        moved = (network(tokens.index_fill(0, torch.tensor(changed), 1), layout) != before).any(-1).tolist()
        is_last = changed == (0 if reverse else 6)  # no slot follows it, so nothing sees it
        assert moved == [stage[d] > stage[changed] and not is_last for d in range(7)] + [False] * 4


def test_a_row_scores_the_same_alone_and_beside_longer_ones():
    flow, rng = random_flow(), np.random.default_rng(0)
    data = pack([rng.integers(3, size=rng.integers(1, 9)) for _ in range(40)])
    assert flow.score(data) == pytest.approx(flow.score(data, tokens=1), abs=1e-4)


@pytest.mark.parametrize("base_stages", [1, 2, None])
def test_the_runtime_scores_as_torch_does(base_stages):
    flow, data = (
        random_flow(base_stages=base_stages),
        pack([row for n in (1, 2, 5) for row in all_rows(3, n)]),
    )
    expected = flow.score(data)
    accelerate(flow, threads=2)
    assert flow.score(data) == pytest.approx(expected, abs=1e-4)
    assert flow.score(data, tokens=1) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("accelerated", [False, True])
def test_near_ties_do_not_change_the_bijection_with_the_batch(accelerated):
    network = scrambled(StageNetwork(TINY, 3, 6, 6))
    head = network.transformer.head
    head[1:] = head[0] + 1e-7 * torch.randn(2, 16, generator=torch.Generator().manual_seed(0))
    network.transformer.head_bias.zero_()
    if accelerated:
        accelerate(network, threads=1)
    data = pack(all_rows(3, 5))
    y, layout = torch.from_numpy(data.tokens), Layout.packed(data.lengths, CPU)
    rounded, shifts = network(y, layout).argmax(-1), Layer(network).shift(y, data.lengths)
    alone = torch.cat([Layer(network).shift(row, np.array([5])) for row in y.split(5)])
    assert torch.equal(shifts, alone)
    assert not torch.equal(shifts, rounded), "float32 alone would have done"


def test_straight_through_has_the_value_and_gradient_of_the_full_correlation():
    torch.manual_seed(0)
    y, weights = F.one_hot(torch.randint(6, (20,)), 6).float().requires_grad_(), torch.randn(20, 6)
    logits = (0.1 * torch.randn(20, 6)).requires_grad_()
    soft = (logits / TEMPERATURE).softmax(-1)
    shift = F.one_hot(logits.argmax(-1), 6) + soft - soft.detach()
    full = torch.stack([(y * shift.roll(k, 1)).sum(-1) for k in range(6)], -1)
    quick = subtract(y, logits)
    torch.testing.assert_close(quick, full)
    torch.testing.assert_close(
        *(torch.autograd.grad((x * weights).sum(), [y, logits]) for x in (quick, full))
    )


def test_training_and_serving_compute_the_same_likelihood():
    flow, data = random_flow(), pack(all_rows(3, 3) + all_rows(3, 2))
    trained = negative_loglik(flow, torch.from_numpy(data.tokens), Layout.packed(data.lengths, CPU))
    assert float(trained) == pytest.approx(-flow.score(data).sum(), rel=1e-5)
