"""The flow's layers. Each permutes the K tokens at every position, as a network over earlier stages says."""

import copy
import math
from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from jumpflow.models.layout import Layout, upload
from jumpflow.models.sequences import Ints, rows_of
from jumpflow.models.stages import StageNetwork

LayerKind = Literal["shift", "affine", "rank"]

# Float32 logits move by about 1e-5 with the shape of the batch. A lead this small is checked in float64.
NEAR_TIE = 2e-3


def near_tie(logits: Tensor, token: Tensor) -> Tensor:
    """Whether another logit is close to this token's."""
    return ((logits - logits.gather(1, token[:, None])).abs() < NEAR_TIE).sum(-1) > 1


def invertible_scales(vocab: int) -> list[int]:
    return [scale for scale in range(1, vocab + 1) if math.gcd(scale, vocab) == 1]


class Layer(nn.Module, ABC):
    """x is on the base's side and y on the data's. The conditioner reads y."""

    kind: ClassVar[LayerKind]

    def __init__(self, conditioner: StageNetwork) -> None:
        super().__init__()
        self.conditioner, self.vocab = conditioner, conditioner.vocab

    @staticmethod
    def outputs(vocab: int) -> int:
        """The logits that it needs for each position. The first `vocab` can be fitted to predict y."""
        return vocab

    @abstractmethod
    def encode(self, logits: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, logits: Tensor, x: Tensor) -> Tensor: ...

    @abstractmethod
    def doubtful(self, logits: Tensor, y: Tensor) -> Tensor:
        """Where rounding could change the x that goes with y."""

    def to_latent(self, y: Tensor, lengths: Ints, labels: Ints | None = None) -> Tensor:
        """One pass, since all of y is known."""
        logits = self.conditioner.forward(y, Layout.packed(lengths, y.device, labels))
        return self.encode(self._settled(logits, y, y, lengths, np.arange(len(y)), labels), y)

    def to_data(
        self,
        logits: Tensor,
        x: Tensor,
        tokens: Tensor,
        lengths: Ints,
        places: Ints,
        labels: Ints | None = None,
    ) -> Tensor:
        """y at the places of one stage, from their logits and x. `tokens` holds y at the earlier stages."""
        return self.decode(self._settled(logits, self.decode(logits, x), tokens, lengths, places, labels), x)

    def _settled(
        self, logits: Tensor, y: Tensor, tokens: Tensor, lengths: Ints, places: Ints, labels: Ints | None
    ) -> Tensor:
        """Logits that give the same bijection in any batch: the doubtful ones are made again in float64."""
        (doubtful,) = self.doubtful(logits, y).numpy(force=True).nonzero()
        if not len(doubtful):
            return logits
        row, device = rows_of(lengths), logits.device
        rows = np.unique(row[places[doubtful]])
        kept = np.flatnonzero(np.isin(row, rows))
        in_float64 = copy.deepcopy(self.conditioner).double()
        layout = Layout.packed(lengths[rows], device, None if labels is None else labels[rows])
        exact = in_float64.forward(tokens[upload(kept, device)], layout)
        # Back in float32, logits that differ only by float64's own rounding are equal.
        exact = exact[upload(kept.searchsorted(places[doubtful]), device)].float()
        return logits.index_copy(0, upload(doubtful, device), exact)


class Shift(Layer):
    """y = (shift + x) mod K, the shift being the argmax. For K = 2 this is XOR."""

    kind = "shift"

    def encode(self, logits: Tensor, y: Tensor) -> Tensor:
        return (y - logits.argmax(-1)) % self.vocab

    def decode(self, logits: Tensor, x: Tensor) -> Tensor:
        return (x + logits.argmax(-1)) % self.vocab

    def doubtful(self, logits: Tensor, y: Tensor) -> Tensor:
        return near_tie(logits, logits.argmax(-1))


class Affine(Layer):
    """y = (shift + scale · x) mod K. Only the scales that have an inverse have a logit."""

    kind = "affine"

    def __init__(self, conditioner: StageNetwork) -> None:
        super().__init__(conditioner)
        scales = invertible_scales(self.vocab)
        self.scales = nn.Buffer(torch.tensor(scales), persistent=False)
        self.inverses = nn.Buffer(torch.tensor([pow(s, -1, self.vocab) for s in scales]), persistent=False)

    @staticmethod
    def outputs(vocab: int) -> int:
        return vocab + len(invertible_scales(vocab))

    def encode(self, logits: Tensor, y: Tensor) -> Tensor:
        shift, scale = (part.argmax(-1) for part in logits.tensor_split([self.vocab], 1))
        return (y - shift) * self.inverses[scale] % self.vocab

    def decode(self, logits: Tensor, x: Tensor) -> Tensor:
        shift, scale = (part.argmax(-1) for part in logits.tensor_split([self.vocab], 1))
        return (shift + self.scales[scale] * x) % self.vocab

    def doubtful(self, logits: Tensor, y: Tensor) -> Tensor:
        shift, scale = (near_tie(part, part.argmax(-1)) for part in logits.tensor_split([self.vocab], 1))
        return shift | scale


class Rank(Layer):
    """x is y's rank among the tokens, likeliest first. Of equal ones, the lowest token comes first."""

    kind = "rank"

    def encode(self, logits: Tensor, y: Tensor) -> Tensor:
        own, lower = logits.gather(1, y[:, None]), torch.arange(self.vocab, device=y.device) < y[:, None]
        return torch.where(lower, logits >= own, logits > own).sum(-1)

    def decode(self, logits: Tensor, x: Tensor) -> Tensor:
        return logits.argsort(dim=-1, descending=True, stable=True).gather(1, x[:, None]).flatten()

    def doubtful(self, logits: Tensor, y: Tensor) -> Tensor:
        return near_tie(logits, y)


LAYERS: dict[LayerKind, type[Shift | Affine | Rank]] = {"shift": Shift, "affine": Affine, "rank": Rank}
