"""A pretrained masked language model as a denoiser's network: BERT and its relatives, and ESM-2.

Its special tokens are no part of the vocabulary, so nothing can draw them. The embedding has three rows more,
for the mask and for the two tokens that frame every row.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jumpflow.models.layout import Grid, Layout, Wanted
from jumpflow.models.network import Network
from jumpflow.models.operations import attend, dropout, rotate

FRAME = 2  # tokens: one before a row and one after it
SHOWN_IN_PRETRAINING = 1 - 0.15 * 0.8  # the share of ESM's tokens that were not masked


@dataclass(frozen=True)
class EncoderSize:
    family: Literal["bert", "esm"]  # norms after and learnt positions, or norms before and rotary positions
    width: int
    depth: int
    heads: int
    hidden: int
    positions: int  # with the frame
    epsilon: float  # of the norms
    tied: bool = True  # the head is the embedding
    token_dropout: bool = False  # ESM's: a mask embeds as zero, and the other tokens make up for it

    def __post_init__(self) -> None:
        sizes = self.width, self.depth, self.heads, self.hidden, self.positions, self.epsilon
        if not all(0 < size < math.inf for size in sizes) or self.width % (2 * self.heads):
            raise ValueError("sizes must be positive, and the width a multiple of twice the heads")

    @property
    def weights(self) -> int:
        """The matrices of the blocks, as in `Size`."""
        return self.depth * self.width * (4 * self.width + 2 * self.hidden)

    def least_weights(self, vocab: int, max_length: int, labels: int) -> int:
        """Of a whole network."""
        for_each_position = self.width if self.family == "bert" else self.width // self.heads
        return (
            self.weights + (vocab + labels) * self.width + max(self.positions, max_length) * for_each_position
        )


class EncoderBlock(nn.Module):
    def __init__(self, size: EncoderSize) -> None:
        super().__init__()
        width, self.heads, self.norms_first = size.width, size.heads, size.family == "esm"
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, size.hidden), nn.Linear(size.hidden, width)
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, size.epsilon) for _ in range(2))

    def forward(
        self,
        x: Tensor,
        grid: Grid,
        turns: Tensor | None,
        bias: Tensor | None,
        rate: float,
        wanted: Wanted | None = None,
    ) -> Tensor:
        """(tokens, width) -> (tokens, width), or (wanted, width): the others give only keys and values."""
        seen = self.attention_norm(x) if self.norms_first else x
        key, value = self._heads(self.key(seen), grid, turns), self._heads(self.value(seen), grid, None)
        if wanted is not None:
            x, seen, grid = x[wanted.index], seen[wanted.index], wanted.grid
            turns = None if turns is None else turns[wanted.index]
        attended = attend(self._heads(self.query(seen), grid, turns), key, value, bias)
        x = x + dropout(self.mix(grid.collect(attended.transpose(1, 2))), rate)
        seen = self.mlp_norm(x) if self.norms_first else (x := self.attention_norm(x))
        x = x + dropout(self.contract(F.gelu(self.expand(seen))), rate)
        return x if self.norms_first else self.mlp_norm(x)

    def _heads(self, x: Tensor, grid: Grid, turns: Tensor | None) -> Tensor:
        """(items, width) -> (rows, heads, cells, head size)"""
        x = x.view(len(x), self.heads, -1)
        return grid.spread(x if turns is None else rotate(x, turns[:, None])).transpose(1, 2)


class Encoder(Network):
    def __init__(self, size: EncoderSize, vocab: int, max_length: int, dropout: float, labels: int) -> None:
        super().__init__(vocab, max_length, dropout)
        if max_length + FRAME > size.positions:
            raise ValueError(f"the encoder has positions for only {size.positions - FRAME} tokens")
        self.size, width, bert = size, size.width, size.family == "bert"
        self.embedding = nn.Parameter(torch.zeros(vocab + 1 + FRAME, width))
        self.of_position = nn.Parameter(torch.zeros(size.positions, width)) if bert else None
        self.turns = None if bert else nn.Buffer(torch.zeros(size.positions, width // size.heads // 2, 2))
        self.of_label = nn.Parameter(torch.zeros(labels + 1, width)) if labels else None
        self.outer_norm = nn.LayerNorm(width, size.epsilon)  # before BERT's blocks, and after ESM's
        self.blocks = nn.ModuleList(EncoderBlock(size) for _ in range(size.depth))
        self.transform, self.head_norm = nn.Linear(width, width), nn.LayerNorm(width, size.epsilon)
        self.untied_head = None if size.tied else nn.Parameter(torch.zeros(vocab, width))
        self.head_bias = nn.Parameter(torch.zeros(vocab))

    @property
    def head(self) -> Tensor:
        return self.embedding[: self.vocab] if self.untied_head is None else self.untied_head

    @property
    def cost(self) -> int:
        """Multiplications for each token of a pass."""
        return self.size.weights + self.vocab * self.size.width

    def forward(
        self,
        tokens: Tensor,
        layout: Layout,
        visible: Tensor | None,
        wanted: Wanted | None = None,
        context: Tensor | None = None,
    ) -> Tensor:
        """As `Transformer.forward`, where `visible` is the layout's own."""
        wanted = wanted or Wanted(torch.arange(len(tokens), device=tokens.device), layout.grid)
        context, layout = self._with_labels(context, layout.label, layout.grid.rows), layout.framed()
        x = self._embed(tokens, layout, context)
        if self.runtime:
            return self.runtime(x, layout, wanted)
        rate, turns = (
            self.dropout * self.training,
            None if self.turns is None else self.turns[layout.position],
        )
        bias = None if layout.visible is None else torch.where(layout.visible, 0.0, -math.inf).to(x.dtype)
        *body, last = self.blocks
        for block in body:
            x = block(x, layout.grid, turns, bias, rate)
        x = last(x, layout.grid, turns, bias, rate, wanted)
        x = self.outer_norm(x) if self.size.family == "esm" else x
        return F.linear(self.head_norm(F.gelu(self.transform(x))), self.head, self.head_bias)

    def _embed(self, tokens: Tensor, framed: Layout, context: Tensor | None) -> Tensor:
        grid, frame = framed.grid, self.vocab + 1 + torch.arange(FRAME, device=tokens.device)
        tokens = torch.cat([tokens, frame.repeat(grid.rows)])
        x = F.embedding(tokens, self.embedding)
        if self.size.token_dropout:
            shown = tokens != self.vocab
            cells = grid.spread(shown)
            real = torch.ones_like(cells) if framed.visible is None else framed.visible[:, 0, 0]
            share = (cells & real).sum(1) / real.sum(1)
            x = x * (shown * SHOWN_IN_PRETRAINING / share[framed.row])[:, None].to(x.dtype)
        if context is not None:
            x = x + context.to(x.dtype)[framed.row]
        if self.of_position is not None:
            x = self.outer_norm(x + F.embedding(framed.position, self.of_position))
        return x
