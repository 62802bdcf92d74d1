"""The optimiser: Muon (Jordan et al. 2024) for the blocks' matrices and AdamW for the rest.

torch.optim.Muon always works in bfloat16, which many CPUs only emulate, and takes one matrix at a time.
And the first use of any class in torch.optim imports the compiler, which takes seconds.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from jumpflow.models.transformer import Block

MOMENTUM = 0.9
ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "weight_decay": 0.01, "fused": True}


def orthogonalize(matrices: Tensor) -> Tensor:
    """Push the singular values of (count, short, long) towards 1, by Newton and Schulz's iteration."""
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


class Optimizer:
    def __init__(self, network: nn.Module, weight_decay: float, dtype: torch.dtype) -> None:
        self.weight_decay, self.dtype = weight_decay, dtype
        blocks = [module for module in network.modules() if isinstance(module, Block)]
        in_blocks = {matrix: None for block in blocks for matrix in block.parameters()}
        self.groups: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for matrix in in_blocks:
            self.groups[wide(matrix).shape].append(matrix)
        self.momenta = {shape: group[0].new_zeros(len(group), *shape) for shape, group in self.groups.items()}
        # For each of the other weights: the gradient's mean, its mean square, and a count of steps.
        self.moments = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in network.parameters()
            if weight not in in_blocks
        }

    @property
    def state(self) -> list[Tensor]:
        return [*self.momenta.values(), *(each for moments in self.moments.values() for each in moments)]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._adamw(rate)
        self._muon(rate)

    def _adamw(self, rate: float) -> None:
        used = [
            (weight, weight.grad, *own) for weight, own in self.moments.items() if weight.grad is not None
        ]
        weights, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        adamw(weights, gradients, means, squares, [], steps, lr=rate, amsgrad=False, maximize=False, **ADAMW)

    def _muon(self, rate: float) -> None:
        for shape, group in self.groups.items():
            gradients = torch.stack([wide(matrix.grad) for matrix in group if matrix.grad is not None])
            momentum = self.momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, MOMENTUM).to(self.dtype))
            # Scaled to the size of a typical Adam update, so that one rate serves both.
            scale = 0.2 * shape[1] ** 0.5
            for matrix, update in zip(group, updates, strict=True):
                wide(matrix).mul_(1 - rate * self.weight_decay).sub_(update, alpha=rate * scale)
