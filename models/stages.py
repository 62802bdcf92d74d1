"""A network whose prediction at each position depends only on tokens of earlier stages.

Position d has the stage d mod S, counted from either end. S = 1 sees nothing (factorized), and S ≥ length
sees everything before it (autoregressive).
"""

import torch
from torch import Tensor, nn

from jumpflow.models.layout import Layout
from jumpflow.models.transformer import Size, Transformer


class StageNetwork(nn.Module):
    def __init__(
        self,
        size: Size,
        vocab: int,
        max_length: int,
        stages: int,
        reverse: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.stages, self.reverse, self.vocab = stages, reverse, vocab
        self.transformer = Transformer(size, vocab, max_length, dropout)

    def stage(self, layout: Layout) -> Tensor:
        """Each token's stage."""
        return (layout.remaining if self.reverse else layout.position) % self.stages

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Integers (tokens,), or one-hot rows that carry a gradient -> logits (tokens, vocab)."""
        # A slot holds the token before it, which is of the stage before. Stage 0 has none, so its slots
        # hold the start token: the token before them is of the last stage, or of another row.
        stage, before = self.stage(layout), tokens.roll(-1 if self.reverse else 1, 0)
        if tokens.is_floating_point():
            slots = torch.cat([before * (stage > 0)[:, None], (stage == 0)[:, None]], 1)
        else:
            slots = before.masked_fill(stage == 0, self.vocab)
        cells = layout.grid.spread(stage)[:, None]
        visible = cells[..., None, :] <= cells[..., None]
        if layout.visible is not None:
            visible &= layout.visible
        return self.transformer.forward(slots, layout, visible)
