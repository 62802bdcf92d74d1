import pytest
import torch
from torch.nn import functional as F

from jumpflow.models.layout import Layout
from jumpflow.training.straight_through import divide, negative_loglik, subtract
from tests.support import BACKWARD, CPU, FORWARD, all_rows, pack, random_flow


def straight_through(logits):
    soft = logits.softmax(-1)
    return F.one_hot(logits.argmax(-1), logits.shape[1]) + soft - soft.detach()


def assert_same_with_gradients(quick, full, inputs):
    weights = torch.randn(quick.shape)
    torch.testing.assert_close(quick, full)
    torch.testing.assert_close(*(torch.autograd.grad((x * weights).sum(), inputs) for x in (quick, full)))


@pytest.fixture
def y():
    torch.manual_seed(0)
    return F.one_hot(torch.randint(10, (50,)), 10).float().requires_grad_()


def test_a_shift_has_the_value_and_gradient_of_the_full_correlation(y):
    logits = torch.randn(50, 10, requires_grad=True)
    full = torch.stack([(y * straight_through(logits).roll(k, 1)).sum(-1) for k in range(10)], -1)
    assert_same_with_gradients(subtract(y, logits), full, [y, logits])


def test_a_scale_has_the_value_and_gradient_of_the_full_product(y):
    logits, (layer,) = (
        torch.randn(50, 4, requires_grad=True),
        random_flow(10, layers=[("affine", FORWARD)]).layers,
    )
    table = torch.tensor([[[s * k % 10 == j for k in range(10)] for j in range(10)] for s in (1, 3, 7, 9)])
    full = torch.einsum("ts,tj,sjk->tk", straight_through(logits), y, table.float())
    assert_same_with_gradients(divide(y, logits, layer), full, [y, logits])


def test_training_and_serving_compute_the_same_likelihood_unless_there_is_gumbel_noise():
    flow = random_flow(5, layers=[("affine", FORWARD), ("shift", BACKWARD)])
    data = pack(all_rows(5, 3)[::7] + all_rows(5, 2)[::3])
    arguments = flow, torch.from_numpy(data.tokens), Layout.packed(data.lengths, CPU), 0.1
    served = pytest.approx(-flow.score(data).sum(), rel=1e-5)
    torch.manual_seed(0)
    assert float(negative_loglik(*arguments, gumbel=False)) == served
    assert float(negative_loglik(*arguments, gumbel=True)) != served
