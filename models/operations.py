"""The transformer's small operations."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Attention over (rows, heads, width, head size)."""
    rows, _, width, head_size = key.shape
    # The fused CPU kernel pays microseconds for each head of each row, which is most of a short row's cost.
    # In bfloat16 its backward pass is slow as well.
    narrow_training = key.requires_grad and key.dtype == torch.bfloat16
    if not (key.is_cpu and (width <= 512 if narrow_training else width <= 32 and rows > 4)):
        return F.scaled_dot_product_attention(query, key, value, bias)
    scores = (query @ key.mT).mul_(head_size**-0.5)
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ value


def rotations(max_length: int, pairs: int) -> Tensor:
    """How each position turns its query, its key and (not at all) its value: (max_length, 3, 1, pairs, 2)."""
    speeds = 1000.0 ** -(torch.arange(pairs, dtype=torch.float64) / pairs)
    angles = torch.arange(max_length).view(-1, 1, 1, 1) * torch.tensor([1, 1, 0]).view(3, 1, 1) * speeds
    return torch.stack([angles.cos(), angles.sin()], -1).float()


def rotate(heads: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of features by an angle, given as its cosine and sine."""
    pairs = heads.to(turns.dtype).unflatten(-1, (-1, 2))  # (tokens, parts, heads, pairs, 2)
    if torch.compiler.is_compiling():  # the compiler cannot fuse complex numbers
        (x, y), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
        turned = torch.stack([x * cos - y * sin, x * sin + y * cos], -1)
    else:
        turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
    return turned.flatten(-2).to(heads.dtype)


def norm(x: Tensor) -> Tensor:
    return torch.layer_norm(x, x.shape[-1:])


def dropout(x: Tensor, rate: float) -> Tensor:
    """One 64-bit draw decides four features. A draw for each would be a tenth of a training step."""
    if not (rate and x.is_cpu):
        return F.dropout(x, rate)
    bits = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    kept = bits.view(torch.int16)[: x.numel()].view_as(x) >= round((rate - 0.5) * 2**16)
    return x * kept.to(x.dtype).div_(1 - rate)


class SquaredRelu(torch.autograd.Function):
    """Its derivative is twice the ReLU: one product, where autograd would make two, a sum and a mask."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(positive := x.relu())
        return positive * positive

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (positive,) = context.saved_tensors
        return torch.addcmul(gradient.new_zeros(()), gradient, positive, value=2)


def squared_relu(x: Tensor) -> Tensor:
    """It may overwrite `x`."""
    if not x.requires_grad:
        return x.relu_().square_()
    squared: Tensor = SquaredRelu.apply(x)  # type: ignore[no-untyped-call, unused-ignore]  # in torch 2.11
    return squared
