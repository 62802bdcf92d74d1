"""The flow's likelihood with a gradient for its layers: argmax forward, tempered softmax backward.

Written with one-hot rows, a shift costs K² a position and a scale K³. Both factors of each product are
one-hot, though, so its value and both its derivatives are mere reorderings, at K a position.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.flow import Flow
from jumpflow.models.layers import Affine
from jumpflow.models.layout import Layout


def subtract(y: Tensor, shift_logits: Tensor) -> Tensor:
    """One-hot (y − shift) mod K, for one-hot y (tokens, K): x[k] = Σⱼ y[j]·shift[j − k]."""
    vocab = y.shape[1]
    k = torch.arange(vocab, device=y.device)
    by_y = y.gather(1, (k + shift_logits.argmax(-1, keepdim=True)) % vocab)
    by_shift = shift_logits.softmax(-1).gather(1, (y.argmax(-1, keepdim=True) - k) % vocab)
    return by_y + (by_shift - by_shift.detach())


def divide(z: Tensor, scale_logits: Tensor, layer: Affine) -> Tensor:
    """One-hot (z / scale) mod K, for one-hot z (tokens, K): x[k] = Σₛ scale[s]·z[s·k]."""
    k = torch.arange(layer.vocab, device=z.device)
    by_z = z.gather(1, k * layer.scales[scale_logits.argmax(-1, keepdim=True)] % layer.vocab)
    quotients = z.argmax(-1, keepdim=True) * layer.inverses % layer.vocab
    by_scale = torch.zeros_like(z).scatter_add(1, quotients, scale_logits.softmax(-1))
    return by_z + (by_scale - by_scale.detach())


def negative_loglik(flow: Flow, tokens: Tensor, layout: Layout, temperature: float, gumbel: bool) -> Tensor:
    """−log p(y | length), summed over the batch. With `gumbel`, the layers draw their shifts and scales."""
    vocab = flow.base.vocab
    x = F.one_hot(tokens, vocab).float()
    for layer in flow.layers:
        logits = layer.conditioner.forward(x, layout)
        if gumbel:
            logits = logits - torch.empty_like(logits).exponential_().clamp(min=1e-30).log()
        x = subtract(x, logits[:, :vocab] / temperature)
        if isinstance(layer, Affine):
            x = divide(x, logits[:, vocab:] / temperature, layer)
    return -(x * flow.base.forward(x, layout).log_softmax(-1)).sum()
