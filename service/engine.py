"""The one thread that owns the device: schedule, run a pass, reply."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread

from jumpflow.service.metrics import Metrics
from jumpflow.service.scheduler import Job, Lane, Piece, Scheduler

log = logging.getLogger("jumpflow")


class Engine:
    def __init__(self, metrics: Metrics, batching: bool = True) -> None:
        self.metrics = metrics
        self.scheduler = Scheduler(batching)
        self.inbox: SimpleQueue[Job | None] = SimpleQueue()
        self.replies: dict[Job, asyncio.Future[None]] = {}  # touched by the event loop alone
        self.arrivals: dict[Job, float] = {}
        self.ready = Event()
        self.alive = True
        self.busy_since = math.inf
        self.seconds_per_cost = 0.0  # a running mean over recent passes

    def start(self, prepare: Callable[[], None]) -> None:
        """Call from the event loop. `prepare` runs on the engine's thread, before it is ready."""
        self.loop = asyncio.get_running_loop()
        self.thread = Thread(target=self._main, args=[prepare], name="engine", daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.ready.clear()
        self.inbox.put(None)
        self.thread.join(timeout=10)

    def healthy(self, stuck_seconds: float) -> bool:
        return self.alive and time.monotonic() - self.busy_since < stuck_seconds

    def seconds_until_room(self) -> float:
        """About how long the smallest job that is held will take."""
        return self.seconds_per_cost * min(
            (job.tokens * job.lane.token_cost for job in self.replies), default=0
        )

    async def run(self, job: Job) -> None:
        """Wait for the job to end, and raise its error if it has one. Cancelling this stops its work."""
        if not self.alive:
            raise RuntimeError("the engine has stopped")
        reply = self.replies[job] = self.loop.create_future()
        self.arrivals[job] = time.monotonic()
        self.inbox.put(job)
        try:
            await reply
        finally:
            job.cancelled = True
            del self.replies[job]
            self.arrivals.pop(job, None)

    def _main(self, prepare: Callable[[], None]) -> None:
        try:
            prepare()
            self.ready.set()
            while self._take_in():
                self.busy_since = time.monotonic()
                self._step()
                self.busy_since = math.inf
        except BaseException:
            log.exception("The engine has died.")
        finally:
            self.alive = False
            self.loop.call_soon_threadsafe(self._abandon)

    def _take_in(self) -> bool:
        """Move new jobs to the scheduler, sleeping while there is nothing to do. False means stop."""
        while not (self.inbox.empty() and self.scheduler.jobs):
            if (job := self.inbox.get()) is None:
                return False
            self.scheduler.add(job)
        return True

    def _step(self) -> None:
        batch, started = self.scheduler.next_batch(), time.monotonic()
        if batch.members:
            waits = [started - at for job, _ in batch.members if (at := self.arrivals.pop(job, None))]
            self._advance(batch.lane, batch.members)
            seconds = time.monotonic() - started
            self.metrics.count_pass(batch, seconds, waits)
            self.seconds_per_cost += 0.1 * (
                seconds / batch.tokens / batch.lane.token_cost - self.seconds_per_cost
            )
        if ended := self.scheduler.remove_ended():
            self.loop.call_soon_threadsafe(self._reply, ended)

    def _advance(self, lane: Lane, members: list[tuple[Job, Piece]]) -> None:
        """A pass that fails is split in two: that isolates a faulty request, and halves the memory needed."""
        try:
            lane.advance([piece for _, piece in members])
            failure = None
        except Exception as error:
            # The traceback's frames would keep the failed pass's tensors alive through the retry.
            failure = error if len(members) == 1 else error.with_traceback(None)
        if failure is None:
            for job, piece in members:
                if piece.done:
                    job.finish(piece)
        elif len(members) == 1:
            members[0][0].error = failure
        else:
            self._advance(lane, members[: len(members) // 2])
            self._advance(lane, members[len(members) // 2 :])

    def _reply(self, jobs: list[Job]) -> None:
        for job in jobs:
            if (reply := self.replies.get(job)) and not reply.done():
                reply.set_exception(job.error) if job.error else reply.set_result(None)

    def _abandon(self) -> None:
        for job in self.replies:
            job.error = RuntimeError("the engine has stopped")
        self._reply(list(self.replies))
