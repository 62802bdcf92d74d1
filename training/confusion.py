"""How badly a flow tells labels apart.

A network that learns each label's rows by heart classifies worse long before its bits show it, since the
labels explain few of those. So this is added to the validation loss that chooses a labelled flow's weights.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.flow import Flow
from jumpflow.models.sequences import Sequences

MOST_RIVALS = 3  # each is one more pass
WEIGHT = 4


def confusion(flow: Flow, labels: int, batch: Sequences, rng: np.random.Generator) -> tuple[Tensor, int]:
    """The cross-entropy of each row's label among a few rivals, by their likelihoods."""
    assert batch.labels is not None
    shifts = [0, *1 + rng.permutation(labels - 1)[:MOST_RIVALS]]
    terms = [flow.token_logliks(replace(batch, labels=(batch.labels + shift) % labels)) for shift in shifts]
    logliks = torch.from_numpy(np.add.reduceat(terms, batch.starts, axis=1))
    return -WEIGHT * logliks.log_softmax(0)[0].sum(), len(batch.tokens)
