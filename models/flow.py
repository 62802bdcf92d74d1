"""A discrete normalizing flow (Tran et al. 2019): y = f(x) with f a bijection, so p(y) = p_base(f⁻¹(y))."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from jumpflow.models.layers import Layer
from jumpflow.models.layout import Layout, upload
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length
from jumpflow.models.stages import StageNetwork


class Flow(nn.Module):
    """A base distribution under layers, which are listed from the data's side."""

    def __init__(self, base: StageNetwork, layers: Sequence[Layer] = ()) -> None:
        super().__init__()
        self.base = base
        self.layers = tuple(layers)
        self.stack = nn.ModuleList(layers)

    @cached_property
    def networks(self) -> tuple[StageNetwork, ...]:
        """From the base's side."""
        return self.base, *(layer.conditioner for layer in reversed(self.layers))

    @cached_property
    def cost(self) -> int:
        """Multiplications for each token scored."""
        return sum(network.transformer.cost for network in self.networks)

    @property
    def device(self) -> torch.device:
        return self.base.transformer.head.device

    @property
    def left_to_right(self) -> bool:
        """Whether each token is drawn as itself, given all before it. Only then can a prefix be given."""
        order = self.base.order
        return not (self.layers or order.reverse) and order.stages >= self.base.transformer.max_length

    def to_latent(self, y: Tensor, lengths: Ints, labels: Ints | None = None) -> Tensor:
        for layer in self.layers:
            y = layer.to_latent(y, lengths, labels)
        return y

    @torch.inference_mode()
    def token_logliks(self, batch: Sequences) -> Floats:
        """A term for each token. A row's terms sum to log p(y | length, label)."""
        x = self.to_latent(upload(batch.tokens, self.device), batch.lengths, batch.labels)
        logits: Tensor = self.base(x, Layout.packed(batch.lengths, self.device, batch.labels))
        return logits.log_softmax(-1).gather(1, x[:, None]).flatten().double().cpu().numpy()

    def score(self, data: Sequences, tokens: int = 2048) -> Floats:
        """`token_logliks` for any amount of data, with no scheduler: one pass after another."""
        terms = np.empty(len(data.tokens))
        for rows in cut_by_length(data.lengths, tokens):
            terms[data.places(rows)] = self.token_logliks(data.take(rows))
        return terms
