"""What our own transformer and a pretrained encoder have in common."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self, vocab: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.vocab, self.max_length, self.dropout = vocab, max_length, dropout
        self.of_label: nn.Parameter | None = None  # its last row stands for no label
        self.runtime: Callable[..., Tensor] | None = None  # a faster `forward`, for weights that are final

    def narrow(self, dtype: torch.dtype) -> None:
        """Compute in a narrower type. The rotations stay in float32, which long sequences need."""
        for weight in self.parameters():
            weight.data = weight.data.to(dtype)

    def __getstate__(self) -> dict[str, Any]:
        """A copy does without the runtime, which holds the original's weights."""
        return {**self.__dict__, "runtime": None}

    def _with_labels(self, context: Tensor | None, labels: Tensor | None, rows: int) -> Tensor | None:
        if self.of_label is None:
            return context
        embedded = self.of_label[-1].repeat(rows, 1) if labels is None else self.of_label[labels]
        return embedded if context is None else context + embedded
