"""Confidence order, under the mask source. This is not Euler's law.

The plan still says how many tokens of a row jump at each step, but no longer which. Those revealed are the
masked ones whose likeliest token is likeliest. Those that a corrector masks again are any of the others.
"""

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.layout import upload
from jumpflow.models.sequences import Bools, Floats, Ints


def surest_first(logits: Tensor, tokens: Tensor, rows: Ints, confident: Bools, shuffle: Floats) -> Tensor:
    """Sort the candidates within each row: masked ones by confidence, then revealed ones by `shuffle`.

    Rows that are not `confident` keep their order.
    """
    device, mask = logits.device, logits.shape[1]
    confidence = logits.softmax(-1).amax(-1).nan_to_num().double()  # NaN would sort into another row
    merit = torch.where(tokens == mask, confidence, upload(-shuffle, device)) * upload(confident, device)
    return (upload(3 * rows, device) - merit).argsort(stable=True)


def from_either_end(rows: Ints, jump_rows: Ints, back: Bools) -> Ints:
    """For each jump, a place among its row's sorted candidates: from the front, or if `back` from the end."""
    first = jump_rows.searchsorted(jump_rows)
    backs_before = back.cumsum() - back
    backs_before -= backs_before[first]
    others_before = np.arange(len(first)) - first - backs_before
    start, end = rows.searchsorted(jump_rows), rows.searchsorted(jump_rows, side="right")
    return np.asarray(np.where(back, end - 1 - backs_before, start + others_before))
