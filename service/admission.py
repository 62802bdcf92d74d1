"""Whether the queue has room for a request, judged by its cost in multiplications."""

import math
from dataclasses import dataclass

from jumpflow.service.failures import TryLater
from jumpflow.service.scheduler import Batch
from jumpflow.service.settings import Settings

QUEUE_SECONDS = 10
LEAST_BUDGET = 1e12  # unless it is set: on any machine, room for sixteen requests for 1,000 names
LARGEST_SHARE = 0.5  # of the budget, that one request counts for
SMALL_SHARE, RESERVE = 0.01, 0.1  # the last tenth of the budget is kept for requests under a hundredth


class Speed:
    """Multiplications a second, over recent passes."""

    def __init__(self, guess: float) -> None:
        self.rate, self.cost, self.seconds = guess, 0.0, 0.0

    def measure(self, batch: Batch, seconds: float) -> None:
        # A nearly empty pass is mostly overhead, and says little of how fast a queue would be cleared.
        if 4 * batch.tokens >= batch.lane.budget and seconds > 0:
            self.cost = 0.98 * self.cost + batch.cost
            self.seconds = 0.98 * self.seconds + seconds
            self.rate = self.cost / self.seconds or self.rate


@dataclass(frozen=True)
class Claim:
    cost: int  # whole numbers, so that the sums return to exactly zero
    charge: int


class Admission:
    def __init__(self, settings: Settings, speed: Speed) -> None:
        self.settings, self.speed = settings, speed
        self.requests = self.cost = self.charged = 0

    @property
    def budget(self) -> float:
        if (seconds := self.settings.queue_seconds) is None:
            return max(QUEUE_SECONDS * self.speed.rate, LEAST_BUDGET)
        return seconds * self.speed.rate

    def check_places(self) -> None:
        """This much can be known before a request is read."""
        if self.requests >= self.settings.max_queue:
            raise self._refusal(f"{self.settings.max_queue} requests", self.cost / self.requests)

    def admit(self, cost: float) -> Claim:
        self.check_places()
        budget = self.budget
        claim = Claim(int(cost), int(min(cost, LARGEST_SHARE * budget)))
        room = budget if cost <= SMALL_SHARE * budget else (1 - RESERVE) * budget
        if self.charged + claim.charge > room:
            raise self._refusal("too much work to take this request", self.cost + claim.charge - room)
        self.requests += 1
        self.cost += claim.cost
        self.charged += claim.charge
        return claim

    def release(self, claim: Claim) -> None:
        self.requests -= 1
        self.cost -= claim.cost
        self.charged -= claim.charge

    def _refusal(self, held: str, excess: float) -> TryLater:
        """The wait is the time that the excess takes, and no request outlasts the deadline."""
        seconds = max(1, math.ceil(min(excess / self.speed.rate, self.settings.timeout)))
        return TryLater("overloaded", f"the queue holds {held}; try again in {seconds} s", seconds)
