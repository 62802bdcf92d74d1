"""The capacity model of docs/scaling.md, fitted to two loads and checked on others."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from benchmarks.figures import Figure, ratios, short
from benchmarks.load import Load, jumpflow, take_turns
from benchmarks.serving import rates
from jumpflow.models.plan import expected_passes

CLIENTS, SECONDS = 16, 4


@dataclass(frozen=True)
class Work:
    n: int
    length: int
    steps: int
    corrector: int = 0

    def __str__(self) -> str:
        corrector = f", corrector {self.corrector}" * bool(self.corrector)
        return f"n={self.n}, L={self.length}, N={self.steps}{corrector}"

    @property
    def tokens(self) -> float:
        """Those that one request puts through the network."""
        return self.n * self.length * expected_passes(self.length, self.steps, "mask", self.corrector)

    @property
    def load(self) -> Load:
        return Load("/sample", [{"model": "molecules", **vars(self)}], CLIENTS, SECONDS)


FITTED = Work(1, 4, 2), Work(2, 16, 1024)
CHECKED = Work(1, 16, 1024), Work(4, 8, 1024), Work(1, 24, 1024), Work(4, 20, 8), Work(1, 12, 1024, 4)


def capacity(rounds: int) -> Iterator[Figure]:
    flags, works = ("molecules", "--threads", "1"), [*FITTED, *CHECKED]
    with jumpflow(*flags) as server, jumpflow(*flags) as other:
        take_turns(1, *((each, work.load) for each in (server, other) for work in FITTED))  # to warm them
        measured = [rates(each) for each in take_turns(rounds, *((server, work.load) for work in works))]
        seconds = [1 / statistics.median(each) for each in measured[: len(FITTED)]]
        for_token, for_request = np.polyfit([work.tokens for work in FITTED], seconds, 1)
        yield Figure("h, for a request", [1000 * for_request], " ms")
        yield Figure("c, for a token in a pass", [1e6 * for_token], " µs")
        for work, own in list(zip(works, measured, strict=True))[len(FITTED) :]:
            predicted = 1 / (for_request + for_token * work.tokens)
            detail = f"{short(statistics.median(own))} against {short(predicted)} requests a second"
            yield Figure(
                f"{work}: measured over predicted", [each / predicted for each in own], detail=detail
            )

        one, both, load = [], [], FITTED[-1].load
        for _ in range(rounds):
            one.append(server.bear(load).rate)
            with server.awake(), other.awake(), ThreadPoolExecutor() as pool:
                both.append(sum(pool.map(lambda each: each.wrk(load).rate, [server, other])))
                server.settle(load)
                other.settle(load)
        yield Figure(f"{FITTED[-1]}: two replicas over one", ratios(both, one))
