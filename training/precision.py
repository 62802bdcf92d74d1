"""Mixed precision: a training step may multiply in bfloat16. Weights and validation stay in float32."""

from dataclasses import dataclass
from typing import Self

import torch

from jumpflow.models.devices import has_bfloat16, matmul_rate

# A CPU compiles bfloat16 kernels for each new shape of batch, so a step of fewer multiplications would lose.
LEAST_STEP = 4e9


@dataclass(frozen=True)
class Speeds:
    """Matrix-multiply rates. They are measured, since a build of torch may leave instructions unused."""

    rates: dict[torch.dtype, float]

    @classmethod
    def of(cls, device: torch.device, minutes: float = 0) -> Self:
        """A long run measures for longer, so that a busy moment does not shrink its networks."""
        repeats = int(min(5 + 10 * minutes, 200))
        dtypes = [torch.float32, torch.bfloat16] if has_bfloat16(device) else [torch.float32]
        return cls({dtype: matmul_rate(device, dtype, repeats) for dtype in dtypes})

    def times(self, devices: int) -> Self:
        return type(self)({dtype: devices * rate for dtype, rate in self.rates.items()})

    @property
    def typical(self) -> float:
        """Only the products gain from bfloat16, so a step gains about the root of what they do."""
        return float((self.rates[torch.float32] * max(self.rates.values())) ** 0.5)

    def step_type(self, multiplications: int) -> torch.dtype:
        pays = self.rates.get(torch.bfloat16, 0) > 1.5 * self.rates[torch.float32]
        return torch.bfloat16 if pays and multiplications >= LEAST_STEP else torch.float32
