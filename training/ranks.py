"""The processes of one training under `torchrun`, or one process alone.

Every rank runs the same plan. Whatever could make them decide differently (the time, the machine's speed, a
signal, a validation) passes through here, so all of them must make these calls in the same order.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed

from jumpflow.models.devices import choose_device
from jumpflow.training.clock import Clock

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """The first rank keeps the time, speaks and writes."""
        return self.own == 0

    @property
    def share(self) -> slice:
        """This rank's part of a list."""
        return slice(self.own, None, self.count)

    def total(self, *values: float) -> list[float]:
        if self.count == 1:
            return list(values)
        distributed.all_reduce(sums := torch.tensor(values, dtype=torch.float64))
        return sums.tolist()

    def any(self, flag: bool) -> bool:
        return self.total(flag)[0] > 0

    def of_leader(self, value: T) -> T:
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


ALONE = Ranks()


class SharedClock(Clock):
    """The leader's, so that all ranks take the same steps at the same rates, and end together."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        super().__init__()

    def now(self) -> float:
        return self.ranks.total(super().now() * self.ranks.leads)[0]


@contextmanager
def joining(device_name: str) -> Iterator[tuple[torch.device, Ranks]]:
    """Meet the other processes that `torchrun` started, if any. Each takes the GPU of its local rank."""
    device = choose_device(device_name)
    if "LOCAL_RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield device, ALONE
        return
    if device.type == "cuda" and ":" not in device_name:
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Decisions go by gloo, so that none of them waits for a GPU.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
