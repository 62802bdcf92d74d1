"""The transformer inside every network: pre-norm, rotary positions, squared ReLU, no biases."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jumpflow.models.layout import Grid, Layout, Wanted
from jumpflow.models.network import Network
from jumpflow.models.operations import attend, dropout, norm, rotate, rotations, squared_relu


@dataclass(frozen=True)
class Size:
    width: int
    depth: int
    heads: int

    def __post_init__(self) -> None:
        if min(self.width, self.depth, self.heads) < 1 or self.width % (2 * self.heads):
            raise ValueError("sizes must be positive, and the width a multiple of twice the heads")

    @property
    def weights(self) -> int:
        """The weights of the blocks, each of which costs one multiplication for each token."""
        return 12 * self.depth * self.width**2

    def least_weights(self, vocab: int, max_length: int, labels: int) -> int:
        """Of a whole network."""
        return self.weights + (2 * (vocab + max_length) + labels) * self.width


class Block(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        width = size.width
        self.head_shape = (size.heads, width // size.heads)
        self.dropout = dropout
        # Stored as (inputs, outputs). None starts at zero: that slows learning sums of digits severalfold.
        self.query_key_value = nn.Parameter(torch.randn(width, 3 * width) / math.sqrt(2 * width))
        self.mix = nn.Parameter(torch.randn(width, width) / math.sqrt(size.depth * width))
        self.expand = nn.Parameter(torch.randn(width, 4 * width) / math.sqrt(2 * width))
        self.contract = nn.Parameter(torch.randn(4 * width, width) / math.sqrt(2 * size.depth * width))

    def forward(
        self, x: Tensor, layout: Layout, turns: Tensor, bias: Tensor | None, wanted: Wanted | None = None
    ) -> Tensor:
        """(tokens, width) -> (tokens, width), or (wanted, width): the others give only keys and values."""
        grid, normed = layout.grid, norm(x)
        if wanted is None:
            query, key, value = grid.spread(self._project(normed, self.query_key_value, turns)).unbind(2)
        else:
            for_query, for_others = self.query_key_value.tensor_split([x.shape[1]], dim=1)
            key, value = grid.spread(self._project(normed, for_others, turns[:, 1:])).unbind(2)
            x, normed, turns = (each.index_select(0, wanted.index) for each in (x, normed, turns))
            grid = wanted.grid
            query = grid.spread(self._project(normed, for_query, turns[:, :1])).squeeze(2)
        return self._update(x, grid, query, key, value, bias)

    def extend(
        self, x: Tensor, layout: Layout, turns: Tensor, bias: Tensor, wanted: Wanted, cache: Tensor
    ) -> Tensor:
        """(wanted, width) -> (wanted, width). Their keys and values join the others' in `cache`."""
        heads = self._project(norm(x), self.query_key_value, turns)
        key, value = layout.grid.spread(cache.index_copy_(0, wanted.index, heads[:, 1:])).unbind(2)
        return self._update(x, wanted.grid, wanted.grid.spread(heads[:, 0]), key, value, bias)

    def _update(
        self, x: Tensor, grid: Grid, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None
    ) -> Tensor:
        attended = attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias)
        x = self._add(x, grid.collect(attended.transpose(1, 2)), self.mix)
        return self._add(x, squared_relu(norm(x) @ self.expand), self.contract)

    def _project(self, x: Tensor, weight: Tensor, turns: Tensor) -> Tensor:
        return rotate((x @ weight).view(len(x), -1, *self.head_shape), turns)

    def _add(self, x: Tensor, update: Tensor, weight: Tensor) -> Tensor:
        if self.training and self.dropout:
            return x + dropout(update @ weight, self.dropout)
        return torch.addmm(x, update, weight)


class Transformer(Network):
    """Tokens to logits. By default there is one more input than `vocab`: the mask, or the start token."""

    def __init__(
        self,
        size: Size,
        vocab: int,
        max_length: int,
        dropout: float = 0.0,
        outputs: int | None = None,
        inputs: int | None = None,
        labels: int = 0,
    ) -> None:
        super().__init__(vocab, max_length, dropout)
        self.size, outputs = size, outputs or vocab
        self.embedding = nn.Parameter(torch.randn(inputs or vocab + 1, size.width))
        self.from_start = nn.Parameter(0.2 * torch.randn(max_length, size.width))
        self.from_end = nn.Parameter(0.2 * torch.randn(max_length, size.width))
        self.blocks = nn.ModuleList(Block(size, dropout) for _ in range(size.depth))
        self.head = nn.Parameter(torch.randn(outputs, size.width) / math.sqrt(2 * size.width))
        self.head_bias = nn.Parameter(torch.zeros(outputs))
        self.of_label = nn.Parameter(0.5 * torch.randn(labels + 1, size.width)) if labels else None
        self.turns = nn.Buffer(rotations(max_length, size.width // size.heads // 2), persistent=False)

    @property
    def cost(self) -> int:
        """Multiplications for each token of a pass."""
        return self.size.weights + self.head.numel()

    def forward(
        self,
        tokens: Tensor,
        layout: Layout,
        visible: Tensor | None,
        wanted: Wanted | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """Integers (tokens,), or one-hot rows that carry a gradient -> logits (tokens or wanted, outputs).

        `visible` says which keys each query may see, and broadcasts to (rows, 1, width, width).
        `context` (rows, width) is added to each of a row's tokens.
        """
        context = self._with_labels(context, layout.label, layout.grid.rows)
        if self.runtime:
            return self.runtime(tokens, layout, visible, wanted, context)
        x = tokens @ self.embedding if tokens.is_floating_point() else F.embedding(tokens, self.embedding)
        if context is not None:
            x = x + context.to(x.dtype).index_select(0, layout.row)
        x = x + F.embedding(layout.position, self.from_start) + F.embedding(layout.remaining, self.from_end)
        x = dropout(x, self.dropout * self.training)
        turns = self.turns.index_select(0, layout.position)
        bias = None if visible is None else torch.where(visible, 0.0, -math.inf).to(x.dtype)
        *body, last = self.blocks
        for block in body:
            x = block(x, layout, turns, bias)
        return F.linear(norm(last(x, layout, turns, bias, wanted)), self.head, self.head_bias)

    def new_cache(self, tokens: int) -> Tensor:
        """Room for each block's keys and values: (depth, tokens, 2, heads, head size)."""
        size = self.size
        return self.head.new_zeros(size.depth, tokens, 2, size.heads, size.width // size.heads)

    def extend(
        self,
        tokens: Tensor,
        layout: Layout,
        visible: Tensor,
        wanted: Wanted,
        cache: Tensor,
        context: Tensor | None,
    ) -> Tensor:
        """`forward`, computing only the wanted tokens. All others that they may see must be in `cache`.

        `context` (wanted, width) is added to them.
        """
        tokens, position, remaining = (
            each[wanted.index] for each in (tokens, layout.position, layout.remaining)
        )
        x = self.embedding[tokens] + self.from_start[position] + self.from_end[remaining]
        labels = None if layout.label is None else layout.label[layout.row[wanted.index]]
        if (context := self._with_labels(context, labels, len(x))) is not None:
            x = x + context
        turns, bias = self.turns[position], torch.where(visible, 0.0, -math.inf)
        for block, own in zip(self.blocks, cache, strict=True):
            x = cast(Block, block).extend(x, layout, turns, bias, wanted, own)
        return F.linear(norm(x), self.head, self.head_bias)
