"""The one thread that owns the device: schedule, run a pass, reply."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeVar

from jumpflow.service.admission import Speed
from jumpflow.service.failures import TryLater
from jumpflow.service.metrics import Metrics
from jumpflow.service.scheduler import Job, Lane, Piece, Scheduler

T = TypeVar("T")

log = logging.getLogger("jumpflow")


def engine_failed() -> TryLater:
    return TryLater("unhealthy", "the engine is dead or stuck; try again, on another replica or a new one")


class Engine:
    def __init__(
        self, metrics: Metrics, speed: Speed, check_device: Callable[[], None], batching: bool = True
    ) -> None:
        self.metrics, self.speed, self.check_device = metrics, speed, check_device
        self.scheduler = Scheduler(batching)
        self.inbox: SimpleQueue[Job | Callable[[], None] | None] = SimpleQueue()
        self.replies: dict[Job, asyncio.Future[None]] = {}  # touched by the event loop alone
        self.arrivals: dict[Job, float] = {}
        self.ready = Event()
        self.failed = False
        self.turn: object = None  # a new object for each pass or call, and None between them

    def start(self, prepare: Callable[[], None]) -> None:
        """Call from the event loop. `prepare` runs on the engine's thread, before it is ready."""
        self.loop = asyncio.get_running_loop()
        self.thread = Thread(target=self._main, args=[prepare], name="engine", daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.ready.clear()
        self.inbox.put(None)
        self.thread.join(timeout=0 if self.failed else 10)

    async def run(self, job: Job) -> None:
        """Wait for the job to end, and raise its error if it has one. Cancelling this stops its work."""
        if self.failed:
            raise engine_failed()
        reply = self.replies[job] = self.loop.create_future()
        self.arrivals[job] = time.monotonic()
        self.inbox.put(job)
        try:
            await reply
        finally:
            job.cancelled = True
            del self.replies[job]
            self.arrivals.pop(job, None)

    async def call(self, work: Callable[[], T]) -> T:
        """Use the device between two passes."""
        result: Future[T] = Future()

        def call() -> None:
            if result.set_running_or_notify_cancel():
                try:
                    result.set_result(work())
                except Exception as error:
                    result.set_exception(error)
                    self.check_device()

        self.inbox.put(call)
        return await asyncio.wrap_future(result)

    async def fail_if_stuck(self, stuck_seconds: float) -> None:
        """It counts its own ticks: a process that was suspended in mid-pass is not stuck."""
        tick, seen, waited = min(1, stuck_seconds / 4), None, 0.0
        while waited < stuck_seconds:
            await asyncio.sleep(tick)
            turn = self.turn
            seen, waited = turn, waited + tick if turn and turn is seen else 0
        log.critical("The engine is stuck: a pass has lasted %g seconds.", stuck_seconds)
        self._fail()

    def _main(self, prepare: Callable[[], None]) -> None:
        try:
            prepare()
            self.ready.set()
            while self._take_turn():
                self.turn = None
        except BaseException as error:
            fields = {} if self.ready.is_set() else {"cause": str(error)}  # it has seen no request to quote
            log.critical("The engine has died.", exc_info=True, extra={"fields": fields})
            self.loop.call_soon_threadsafe(self._fail)

    def _take_turn(self) -> bool:
        """Take one thing in or else run a pass, sleeping while there is neither. False means stop."""
        item = self._step if self.scheduler.jobs and self.inbox.empty() else self.inbox.get()
        if item is None or self.failed:
            return False
        self.turn = object()
        self.scheduler.add(item) if isinstance(item, Job) else item()
        return True

    def _step(self) -> None:
        batch, started = self.scheduler.next_batch(), time.monotonic()
        if jobs := {job for job, _ in batch.members}:
            waits = [started - at for job in jobs if (at := self.arrivals.pop(job, None))]
            self._advance(batch.lane, batch.members)
            seconds = time.monotonic() - started
            self.metrics.count_pass(batch, seconds, waits)
            self.speed.measure(batch, seconds)
            for job in jobs:
                job.seconds += seconds
        if (ended := self.scheduler.remove_ended()) and not self.failed:
            self.loop.call_soon_threadsafe(self._reply, ended)

    def _advance(self, lane: Lane, members: list[tuple[Job, Piece]]) -> None:
        """A pass that fails is split in two: that isolates a faulty request, and halves the memory needed."""
        try:
            lane.advance([piece for _, piece in members])
        except Exception as error:
            # The traceback's frames would keep the failed pass's tensors alive through the retry.
            traceback.clear_frames(error.__traceback__)
            failure = error
        else:
            for job, piece in members:
                if piece.done:
                    job.finish(piece)
            return
        self.check_device()
        if len(members) == 1:
            members[0][0].error = failure
        else:
            self._advance(lane, members[: len(members) // 2])
            self._advance(lane, members[len(members) // 2 :])

    def _reply(self, jobs: list[Job]) -> None:
        for job in jobs:
            if (reply := self.replies.get(job)) and not reply.done():
                reply.set_exception(job.error) if job.error else reply.set_result(None)

    def _fail(self) -> None:
        self.failed = True
        for reply in self.replies.values():
            if not reply.done():
                reply.set_exception(engine_failed())
