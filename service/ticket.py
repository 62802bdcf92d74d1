"""One request's claim on the engine."""

from dataclasses import dataclass

from jumpflow.service.engine import Engine
from jumpflow.service.metrics import Metrics
from jumpflow.service.scheduler import Job
from jumpflow.service.served import Served
from jumpflow.service.settings import Limits


@dataclass
class Ticket:
    served: Served
    limits: Limits
    metrics: Metrics
    engine: Engine
    cost: float = 0

    def admit(self, cost: float) -> None:
        """Called once, before the first job, with the multiplications that the whole request may take."""
        self.cost = cost

    async def run(self, job: Job) -> None:
        await self.engine.run(job)
