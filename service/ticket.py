"""One request's claim on the engine."""

import time
from asyncio import Event
from dataclasses import dataclass

from jumpflow.service.admission import Admission, Claim
from jumpflow.service.engine import Engine
from jumpflow.service.logs import Trace
from jumpflow.service.metrics import Metrics
from jumpflow.service.scheduler import Job
from jumpflow.service.served import Served
from jumpflow.service.settings import Limits


@dataclass(eq=False)
class Ticket:
    served: Served  # to the end, whatever is loaded meanwhile
    limits: Limits
    metrics: Metrics
    engine: Engine
    admission: Admission
    trace: Trace
    admitted: Event | None = None
    claim: Claim | None = None

    def admit(self, cost: float) -> None:
        """Called once, before the first job, with the multiplications that the whole request may take."""
        assert self.claim is None
        self.claim = self.admission.admit(cost)
        if self.admitted:
            self.admitted.set()

    async def run(self, job: Job) -> None:
        started = time.perf_counter()
        try:
            await self.engine.run(job)
        finally:
            self.trace.compute_seconds += job.seconds
            self.trace.queue_seconds += max(0, time.perf_counter() - started - job.seconds)

    def release(self) -> None:
        if self.claim:
            self.admission.release(self.claim)
