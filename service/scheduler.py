"""Which rows share the next pass. Plain synchronous code: no tensors, no threads, no HTTP.

This is weighted fair queueing. A job's cost is known on arrival, so it is stamped with the time at which
it would end were the engine shared equally, and the earliest stamp goes first. Small jobs pass large ones,
and since the clock moves on with every pass, nothing starves.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

PADDING = 3  # attention's grid may have this many cells for each token of the budget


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

    def add(self, job: Job) -> None:
        job.stamp = self.clock + job.tokens * job.lane.token_cost
        bisect.insort(self.jobs, job, key=lambda each: each.stamp)

    def next_batch(self) -> Batch:
        """The first job chooses the lane, and the jobs of that lane fill the pass in order."""
        batch = Batch(self.jobs[0].lane)
        for job in self.jobs if self.batching else self.jobs[:1]:
            if job.lane is batch.lane and not job.ended and not all(batch.add(job, p) for p in job.pieces()):
                break
        self.clock += batch.tokens * batch.lane.token_cost / len(self.jobs)
        return batch

    def remove_ended(self) -> list[Job]:
        if ended := [job for job in self.jobs if job.ended]:
            gone = set(ended)
            self.jobs = [job for job in self.jobs if job not in gone]
        return ended
