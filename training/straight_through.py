"""The flow's likelihood with a gradient for its layers: argmax forward, tempered softmax backward."""

import torch
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.flow import Flow
from jumpflow.models.layout import Layout

TEMPERATURE = 0.1


def subtract(y: Tensor, shift_logits: Tensor) -> Tensor:
    """One-hot (y − shift) mod K, for one-hot y (tokens, K).

    The result is the correlation x[k] = Σⱼ y[j]·shift[j−k], which costs K² as written. Both factors are
    one-hot, though, so its value and both its derivatives are mere reorderings, at K a position.
    """
    vocab = y.shape[1]
    k = torch.arange(vocab, device=y.device)
    soft = (shift_logits / TEMPERATURE).softmax(-1)
    by_y = y.gather(1, (k + shift_logits.argmax(-1, keepdim=True)) % vocab)
    by_shift = soft.gather(1, (y.argmax(-1, keepdim=True) - k) % vocab)
    return by_y + (by_shift - by_shift.detach())


def negative_loglik(flow: Flow, tokens: Tensor, layout: Layout) -> Tensor:
    """−log p(y | length), summed over the batch."""
    x = F.one_hot(tokens, flow.base.vocab).float()
    for layer in flow.layers:
        x = subtract(x, layer.conditioner(x, layout))
    logits: Tensor = flow.base(x, layout)
    return -(x * logits.log_softmax(-1)).sum()
