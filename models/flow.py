"""A discrete normalizing flow (Tran et al. 2019): y = f(x) with f a bijection, so p(y) = p_base(f⁻¹(y))."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from jumpflow.models.layout import Layout, upload
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length, rows_of
from jumpflow.models.stages import StageNetwork

# Float32 logits move by about 1e-5 with the shape of the batch. A lead this small is checked in float64.
NEAR_TIE = 2e-3


class Layer(nn.Module):
    """y = (shift + x) mod K, where each position's shift is the argmax of a network over earlier y."""

    def __init__(self, conditioner: StageNetwork) -> None:
        super().__init__()
        self.conditioner = conditioner

    def to_latent(self, y: Tensor, lengths: Ints) -> Tensor:
        """One pass, since all of y is known."""
        return (y - self.shift(y, lengths)) % self.conditioner.vocab

    def to_data(self, x: Tensor, lengths: Ints) -> Tensor:
        """One pass a stage: each makes one more stage of y right, and leaves the earlier ones so."""
        y = x
        for _ in range(min(self.conditioner.stages, int(lengths.max()))):
            y = (x + self.shift(y, lengths)) % self.conditioner.vocab
        return y

    def shift(self, y: Tensor, lengths: Ints) -> Tensor:
        """The argmax, the same in any batch: were rounding to flip it, the bijection would change."""
        logits = self.conditioner.forward(y, Layout.packed(lengths, y.device))
        best, shift = logits.max(-1)
        near_tie = ((logits > best[:, None] - NEAR_TIE).sum(-1) > 1).cpu().numpy()
        if near_tie.any():
            row = rows_of(lengths)
            doubtful = np.unique(row[near_tie])
            places = upload(np.flatnonzero(np.isin(row, doubtful)), y.device)
            exact = self._in_float64()(y[places], Layout.packed(lengths[doubtful], y.device))
            # Logits that are equal but for float64's own rounding go to the lowest token.
            shift[places] = (exact > exact.amax(-1, keepdim=True) - 1e-9).byte().argmax(-1)
        return shift

    def _in_float64(self) -> StageNetwork:
        return copy.deepcopy(self.conditioner).double()


class Flow(nn.Module):
    """A base distribution under layers, which are listed from the data's side."""

    def __init__(self, base: StageNetwork, layers: Sequence[Layer] = ()) -> None:
        super().__init__()
        self.base = base
        self.layers = tuple(layers)
        self.stack = nn.ModuleList(layers)

    @cached_property
    def cost(self) -> int:
        """Multiplications for each token scored."""
        return self.base.transformer.cost + sum(layer.conditioner.transformer.cost for layer in self.layers)

    @property
    def device(self) -> torch.device:
        return self.base.transformer.head.device

    def to_latent(self, y: Tensor, lengths: Ints) -> Tensor:
        for layer in self.layers:
            y = layer.to_latent(y, lengths)
        return y

    def to_data(self, x: Tensor, lengths: Ints) -> Tensor:
        for layer in reversed(self.layers):
            x = layer.to_data(x, lengths)
        return x

    @torch.inference_mode()
    def token_logliks(self, batch: Sequences) -> Floats:
        """A term for each token. A row's terms sum to log p(y | length)."""
        x = self.to_latent(upload(batch.tokens, self.device), batch.lengths)
        logits: Tensor = self.base(x, Layout.packed(batch.lengths, self.device))
        return logits.log_softmax(-1).gather(1, x[:, None]).flatten().double().cpu().numpy()

    def score(self, data: Sequences, tokens: int = 2048) -> Floats:
        """`token_logliks` for any amount of data, with no scheduler: one pass after another."""
        terms = np.empty(len(data.tokens))
        for rows in cut_by_length(data.lengths, tokens):
            terms[data.places(rows)] = self.token_logliks(data.take(rows))
        return terms
