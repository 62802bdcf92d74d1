import pytest
import torch

from jumpflow.models.operations import dropout, squared_relu
from jumpflow.training.muon import orthogonalize


def test_squared_relu_has_the_numerical_gradient():
    x = torch.linspace(-2, 2, 12, dtype=torch.float64, requires_grad=True)
    assert torch.equal(squared_relu(x), x.clamp(min=0) ** 2)
    assert torch.autograd.gradcheck(squared_relu, x)


@pytest.mark.parametrize("rate", [0, 0.04, 0.5])
def test_dropout_drops_its_share_of_every_feature_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(50_001, 6), rate)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([rate] * 6, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_orthogonalizing_keeps_the_singular_vectors_and_evens_the_values():
    torch.manual_seed(0)
    matrices = torch.randn(3, 8, 32) * torch.logspace(-1, 0, 8)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalize(matrices) @ right.mT
    torch.testing.assert_close(values, torch.eye(8).expand(3, 8, 8), atol=0.35, rtol=0)
