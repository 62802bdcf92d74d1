"""What a request can do to the denoiser's logits and to the noise that it starts from."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.denoiser import Denoise
from jumpflow.models.layout import upload
from jumpflow.models.sequences import NO_LABEL, Bools, Floats, Ints, rows_of, starts_of
from jumpflow.models.tokenizer import BLANK

Barred = Mapping[int, Bools]  # by the position of a blank, the tokens that cannot fill it


def given_tokens(lengths: Ints, prefix: Sequence[int], suffix: Sequence[int]) -> Ints:
    """Rows of these lengths laid end to end, blank between the prefix and the suffix."""
    tokens, starts = np.full(lengths.sum(), BLANK), starts_of(lengths)[:, None]
    tokens[starts + np.arange(len(prefix))] = prefix
    tokens[starts + lengths[:, None] + np.arange(-len(suffix), 0)] = suffix
    return tokens


def guided(
    denoise: Denoise,
    tokens: Tensor,
    lengths: Ints,
    levels: Floats,
    wanted: Ints,
    labels: Ints,
    weights: Floats,
) -> Tensor:
    """Classifier-free guidance: unconditional + weight · (conditional − unconditional).

    A row whose weight is not 1 goes through the same pass a second time, with no label.
    """
    twice, row, device = weights != 1, rows_of(lengths), tokens.device
    if not twice.any():
        return denoise(tokens, lengths, levels, wanted, labels)
    (copied,), (again,) = twice[row].nonzero(), twice[row[wanted]].nonzero()
    logits = denoise(
        torch.cat([tokens, tokens[upload(copied, device)]]),
        np.append(lengths, lengths[twice]),
        np.append(levels, levels[twice]),
        np.append(wanted, len(row) + copied.searchsorted(wanted[again])),
        np.append(labels, np.full(twice.sum(), NO_LABEL)),
    )
    conditional, unconditional = logits.tensor_split([len(wanted)])
    index, weight = upload(again, device), upload(weights[row[wanted[again]], None], device).float()
    return conditional.index_copy(0, index, unconditional.lerp(conditional[index], weight))


def without_excluded(logits: Tensor, excluded: Sequence[Ints | Bools | None], groups: Ints) -> Tensor:
    """`groups` says which list of excluded tokens applies to each row of the logits."""
    banned = np.zeros((len(excluded), logits.shape[1]), bool)
    for row, tokens in zip(banned, excluded, strict=True):
        if tokens is not None:
            row[tokens] = True
    return logits.masked_fill(upload(banned, logits.device)[upload(groups, logits.device)], -torch.inf)


def without_barred(logits: Tensor, barred: Sequence[Barred | None], groups: Ints, positions: Ints) -> Tensor:
    """As `without_excluded`, for each row of the logits by its position too."""
    pairs = zip(groups.tolist(), positions.tolist(), strict=True)
    own = [(barred[group] or {}).get(position) for group, position in pairs]
    distinct = {id(tokens): tokens for tokens in own}  # a tokenizer has only a few
    order = list(distinct)
    return without_excluded(logits, [*distinct.values()], np.array([order.index(id(each)) for each in own]))
