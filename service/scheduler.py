"""Which rows share the next pass. Plain synchronous code: no tensors, no threads, no HTTP.

This is weighted fair queueing. A job's cost is known on arrival, so it is stamped with the time at which
it would end were the engine shared equally, and the earliest stamp goes first. Small jobs pass large ones,
and since the clock moves on with every pass, nothing starves. An equal share among thousands is tiny, though,
so every second pass begins with the job that is most overdue.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

PADDING = 3  # attention's grid may have this many cells for each token of the budget
PATIENCE = 16  # a job is overdue once the engine has done this many times its cost since it came


class Piece(Protocol):
    """Some rows of a job that always go into a pass together."""

    @property
    def done(self) -> bool: ...

    @property
    def footprint(self) -> tuple[int, int, int]:
        """Its tokens, rows and width."""


@dataclass(frozen=True, eq=False)
class Lane:
    """One network of one model. Only pieces of the same lane can share a pass."""

    model: str
    kind: str
    token_cost: int
    budget: int  # tokens in a pass
    advance: Callable[[Sequence[Any]], None]


@dataclass(eq=False)
class Job:
    lane: Lane
    tokens: float  # summed over all its passes, as expected on arrival
    waiting: Iterator[Piece]  # made on demand, so that a job in the queue holds little memory
    collect: Callable[[Any], None]  # called with each piece when it is done
    started: list[Piece] = field(default_factory=list)
    stamp: float = 0
    due: float = 0
    seconds: float = 0  # of the passes that it was in
    exhausted: bool = False
    cancelled: bool = False
    error: Exception | None = None

    @property
    def ended(self) -> bool:
        return self.cancelled or self.error is not None or (self.exhausted and not self.started)

    def finish(self, piece: Piece) -> None:
        self.started.remove(piece)
        try:
            self.collect(piece)
        except Exception as error:
            self.error = error

    def pieces(self) -> Iterator[Piece]:
        yield from self.started.copy()
        try:
            for piece in self.waiting:
                self.started.append(piece)
                yield piece
        except Exception as error:
            self.error = error
        self.exhausted = True


@dataclass
class Batch:
    lane: Lane
    members: list[tuple[Job, Piece]] = field(default_factory=list)
    tokens: int = 0
    rows: int = 0
    width: int = 0

    @property
    def cost(self) -> int:
        return self.tokens * self.lane.token_cost

    def add(self, job: Job, piece: Piece) -> bool:
        """Add the piece if it fits. The first always does, so a row longer than the budget still runs."""
        tokens, rows, width = piece.footprint
        tokens, rows, width = self.tokens + tokens, self.rows + rows, max(self.width, width)
        if self.members and (tokens > self.lane.budget or rows * width > PADDING * self.lane.budget):
            return False
        self.members.append((job, piece))
        self.tokens, self.rows, self.width = tokens, rows, width
        return True


class Scheduler:
    def __init__(self, batching: bool = True) -> None:
        self.batching = batching
        self.jobs: list[Job] = []  # by stamp
        self.clock = 0.0
        self.passes = self.work = 0

    def add(self, job: Job) -> None:
        cost = job.tokens * job.lane.token_cost
        job.stamp, job.due = self.clock + cost, self.work + PATIENCE * cost
        bisect.insort(self.jobs, job, key=attrgetter("stamp"))

    def next_batch(self) -> Batch:
        """The first job chooses the lane, and the jobs of that lane fill the pass in order."""
        jobs = self.jobs
        if self.passes % 2 and (late := min(jobs, key=attrgetter("due"))).due < self.work:
            jobs = [late, *(job for job in jobs if job is not late)]
        batch = Batch(jobs[0].lane)
        for job in jobs if self.batching else jobs[:1]:
            if job.lane is batch.lane and not job.ended and not all(batch.add(job, p) for p in job.pieces()):
                break
        self.clock += batch.cost / len(jobs)
        self.work += batch.cost
        self.passes += 1
        return batch

    def remove_ended(self) -> list[Job]:
        if ended := [job for job in self.jobs if job.ended]:
            gone = set(ended)
            self.jobs = [job for job in self.jobs if job not in gone]
        return ended
