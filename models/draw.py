"""From logits and one uniform number to a token, by inverse CDF."""

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.layout import upload
from jumpflow.models.sequences import Floats


def draw(logits: Tensor, uniforms: Floats, temperatures: Floats, top_ps: Floats) -> Tensor:
    """Logits (draws, vocab), and one of each other argument for each draw -> tokens (draws,).

    Logits that hold NaN give `vocab`, which is no token. Raising instead would mean waiting for the device.
    """
    device = logits.device
    if (temperatures != 1).any():
        # A huge factor stands for temperature 0. The best logit is made 0 first, so it cannot overflow.
        sharpness = (1 / np.maximum(temperatures, 1e-30)).astype(np.float32)
        logits = (logits - logits.amax(-1, keepdim=True)) * upload(sharpness[:, None], device)
    probabilities = logits.softmax(-1)
    if (top_ps != 1).any():
        probabilities = keep_nucleus(probabilities, upload(np.where(top_ps < 1, top_ps, 2)[:, None], device))
    # Summed in float64: float32 would lose every token that is rarer than 1e-7 or so.
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    targets = upload(uniforms[:, None], device) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, targets, right=True).flatten()


def keep_nucleus(probabilities: Tensor, top_ps: Tensor) -> Tensor:
    """Zero all but the fewest likeliest tokens that together reach top_p."""
    ranked, tokens = probabilities.sort(dim=-1, descending=True, stable=True)
    ahead = ranked.cumsum(-1, dtype=torch.float64) - ranked
    return probabilities.scatter(1, tokens, ranked * (ahead < top_ps))
