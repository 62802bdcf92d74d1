"""A network whose prediction at each position depends only on tokens of earlier stages.

Position d has the stage (d + offset) mod S, counted from either end. S = 1 sees nothing (factorized), S = 2
is bipartite, S ≥ length sees everything before it (autoregressive), and between them lie blocks.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from jumpflow.models.layout import Layout, Wanted
from jumpflow.models.ngrams import Ngrams
from jumpflow.models.sequences import Ints
from jumpflow.models.transformer import Size, Transformer

Places = TypeVar("Places", Tensor, Ints)


@dataclass(frozen=True)
class Order:
    stages: int
    reverse: bool = False
    offset: int = 0

    def stage(self, position: Places, remaining: Places) -> Places:
        return ((remaining if self.reverse else position) + self.offset) % self.stages

    def passes(self, length: int) -> int:
        """The stages that sampling a row goes through."""
        return min(self.stages, length + self.offset)


class StageNetwork(nn.Module):
    def __init__(
        self,
        size: Size,
        vocab: int,
        max_length: int,
        order: Order,
        dropout: float = 0.0,
        outputs: int | None = None,
        labels: int = 0,
    ) -> None:
        super().__init__()
        self.order, self.vocab = order, vocab
        self.transformer = Transformer(size, vocab, max_length, dropout, outputs, labels=labels)
        self.ngrams: Ngrams | None = None

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Integers (tokens,), or one-hot rows that carry a gradient -> logits (tokens, outputs)."""
        stage = self.order.stage(layout.position, layout.remaining)
        cells = layout.grid.spread(stage)[:, None]
        visible = cells[..., None, :] <= cells[..., None]
        if layout.visible is not None:
            visible &= layout.visible
        every = torch.arange(len(tokens), device=tokens.device)
        slots, context = self._slots(tokens, stage, layout), self._context(tokens, stage, layout, every)
        if context is not None:  # the transformer picks a token's context by its row
            layout = replace(
                layout, row=every, label=None if layout.label is None else layout.label[layout.row]
            )
        return self.transformer.forward(slots, layout, visible, context=context)

    def extend(self, tokens: Tensor, layout: Layout, now: Tensor, wanted: Wanted, cache: Tensor) -> Tensor:
        """The logits of each row's stage `now`, whose tokens are `wanted`. `cache` has earlier stages."""
        stage = self.order.stage(layout.position, layout.remaining)
        visible = layout.grid.spread(stage)[:, None, None] <= now[:, None, None, None]
        if layout.visible is not None:
            visible &= layout.visible
        slots = self._slots(tokens, stage, layout)
        context = self._context(tokens, stage, layout, wanted.index)
        return self.transformer.extend(slots, layout, visible, wanted, cache, context)

    def _context(self, tokens: Tensor, stage: Tensor, layout: Layout, places: Tensor) -> Tensor | None:
        """What the n-grams say of these places. A context must lie wholly in earlier stages."""
        if self.ngrams is None:
            return None
        position = layout.remaining if self.order.reverse else layout.position
        tokens = tokens.argmax(-1) if tokens.is_floating_point() else tokens
        return self.ngrams.forward(tokens, places, position[places], stage[places], self.order.reverse)

    def _slots(self, tokens: Tensor, stage: Tensor, layout: Layout) -> Tensor:
        """A slot holds the token before it, which is of the stage before.

        It holds the start token instead where that token is of the last stage, or of another row.
        """
        reverse = self.order.reverse
        before = tokens.roll(-1 if reverse else 1, 0)
        start = (stage == 0) | ((layout.remaining if reverse else layout.position) == 0)
        if tokens.is_floating_point():
            return torch.cat([before * ~start[:, None], start[:, None]], 1)
        return before.masked_fill(start, self.vocab)
