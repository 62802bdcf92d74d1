"""The network of discrete flow matching: p(clean token | noisy sequence, t) at each position."""

from typing import Literal, Protocol

import torch
from torch import Tensor, nn

from jumpflow.models.encoder import Encoder, EncoderSize
from jumpflow.models.layout import Layout, Wanted, upload
from jumpflow.models.schedules import LINEAR, Schedule
from jumpflow.models.sequences import Floats, Ints
from jumpflow.models.transformer import Size, Transformer

Source = Literal["mask", "uniform"]

TIME_FEATURES = 8


class Denoise(Protocol):
    """All that the sampler knows of a denoiser."""

    def __call__(
        self, tokens: Tensor, lengths: Ints, levels: Floats, wanted: Ints, labels: Ints | None = None
    ) -> Tensor:
        """Rows laid end to end, each at its own level σ(t) -> logits (wanted, vocab) at ascending indices."""


def as_given(tokens: Ints, source: Source, vocab: int) -> Ints:
    """Tokens that are known to be clean, as the denoiser is shown them. `% (vocab + 1)` undoes this.

    Under the mask source every token that shows is clean. Uniform noise looks like data, so these are marked.
    """
    return tokens if source == "mask" else tokens + vocab + 1


class Denoiser(nn.Module):
    """Our bidirectional transformer or a pretrained one. The mask is the token `vocab`, which no head has."""

    def __init__(
        self,
        size: Size | EncoderSize,
        vocab: int,
        max_length: int,
        source: Source,
        dropout: float = 0.0,
        schedule: Schedule = LINEAR,
        labels: int = 0,
    ) -> None:
        super().__init__()
        self.source, self.vocab, self.schedule = source, vocab, schedule
        self.transformer: Transformer | Encoder
        if isinstance(size, EncoderSize):
            self.transformer = Encoder(size, vocab, max_length, dropout, labels)
            return
        inputs = vocab + 1 if source == "mask" else 2 * vocab + 1
        self.transformer = Transformer(size, vocab, max_length, dropout, inputs=inputs, labels=labels)
        if source == "uniform":  # under the mask source the true denoiser does not depend on t
            self.clock = nn.Parameter(0.2 * torch.randn(TIME_FEATURES, size.width))
            # A given token starts as the plain one and a mark, so what is learnt of either serves both.
            embedding = self.transformer.embedding.data
            embedding[vocab + 1 :] = embedding[:vocab] + 0.5 * torch.randn(size.width)

    def forward(self, tokens: Tensor, levels: Tensor, layout: Layout, wanted: Wanted | None = None) -> Tensor:
        """Tokens (tokens,) and levels (rows,) -> float32 logits (tokens or wanted, vocab)."""
        if self.source == "mask":
            return self.transformer.forward(tokens, layout, layout.visible, wanted).float()
        waves = torch.cos(levels[:, None] * torch.pi * torch.arange(TIME_FEATURES, device=levels.device))
        logits = self.transformer.forward(tokens, layout, layout.visible, wanted, waves @ self.clock).float()
        # By Bayes' rule, seeing a token at level σ multiplies its own odds by 1 + V·σ/(1−σ).
        # With that built in, the network has only to learn what the other positions say.
        evidence = torch.log1p(self.vocab * levels / (1 - levels))[layout.row]
        if wanted is not None:
            tokens, evidence = tokens[wanted.index], evidence[wanted.index]
        seen = tokens.clamp(max=self.vocab - 1)  # a failed draw leaves `vocab`, which is past the end
        return logits.scatter_add(1, seen[:, None], evidence[:, None])

    def packed(
        self, tokens: Tensor, lengths: Ints, levels: Floats, wanted: Ints, labels: Ints | None = None
    ) -> Tensor:
        """A `Denoise` that computes no padding."""
        device = tokens.device
        layout, picks = Layout.packed(lengths, device, labels), Wanted.of(wanted, lengths, device)
        return self.forward(tokens, upload(levels, device).float(), layout, picks)
