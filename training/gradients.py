"""The gradient of a batch's loss. Each rank computes a share of the rows, and all get the whole."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from jumpflow.models.sequences import Sequences, cut_by_length
from jumpflow.training.ranks import Ranks

# A batch and a source of noise -> the loss in nats summed over tokens, and how many those are.
Loss = Callable[[Sequences, np.random.Generator], tuple[Tensor, int]]


class Objective(nn.Module):
    """A loss as a module, which is what DistributedDataParallel takes."""

    def __init__(self, network: nn.Module, loss: Loss, dtype: torch.dtype) -> None:
        super().__init__()
        self.weights, self.loss, self.dtype = nn.ParameterList(network.parameters()), loss, dtype

    def forward(self, batch: Sequences, rng: np.random.Generator) -> Tensor:
        with torch.autocast(self.weights[0].device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            return self.loss(batch, rng)[0]


class Gradients:
    def __init__(self, network: nn.Module, loss: Loss, tokens: int, dtype: torch.dtype, ranks: Ranks) -> None:
        """All ranks get the leader's weights. A pass holds at most `tokens`."""
        self.network, self.tokens, self.ranks = network, tokens, ranks
        self.objective = Objective(network, loss, dtype)
        self.parallel = DistributedDataParallel(self.objective) if ranks.count > 1 else None

    def find(self, batch: Sequences, rng: np.random.Generator) -> None:
        """All noise comes from `rng`, dropout's too, so that a step is the same after resuming."""
        seed = int(rng.integers(2**63))
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
        self.network.train().zero_grad()
        own = np.argsort(batch.lengths, kind="stable")[self.ranks.share]
        scale = self.ranks.count / len(batch.tokens)  # the ranks' gradients are averaged
        if not len(own):  # a rank with no row must still take part in that
            own, scale = np.array([0]), 0
        # Rows of like length go together, so that attention pads little.
        pieces = list(cut_by_length(batch.lengths[own], self.tokens))
        for rows in pieces:
            with self.parallel.no_sync() if self.parallel and rows is not pieces[-1] else nullcontext():
                (scale * (self.parallel or self.objective)(batch.take(own[rows]), rng)).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
