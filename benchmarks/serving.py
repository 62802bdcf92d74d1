"""The service over HTTP: against LitServe, and against itself."""

import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks.figures import Figure, milliseconds, peak_resident_bytes, ratios, short
from benchmarks.load import Load, Result, Server, jumpflow, litserve, take_turns

Tuning = tuple[int, float, int]  # LitServe's batch size, the seconds it waits to fill one, and its workers
TUNINGS: dict[str, list[Tuning]] = {
    "/sample": [(64, 0.02, 1), (32, 0.02, 2), (64, 0.0, 1), (64, 0.0, 2)],
    "/loglik": [(64, 0.002, 1), (32, 0.002, 2), (64, 0.0, 1), (16, 0.0, 2), (2, 0.0, 1), (2, 0.0, 2)],
}

WARM_UP = Load("/sample", [{"n": 2000}], seconds=1)  # meets the rarer lengths, for the opening book


def scoring(texts: list[str], count: int, clients: int = 1, seconds: int = 2) -> Load:
    rng = random.Random(0)
    bodies = [{"sequences": rng.choices(texts, k=count)} for _ in range(max(4, 2000 // count))]
    return Load("/loglik", bodies, clients, seconds)


def rates(results: list[Result]) -> list[float]:
    return [result.rate for result in results]


def medians(results: list[Result]) -> list[float]:
    return [result.median for result in results]


def throughput(what: str, ours: list[Result], theirs: list[Result], goal: float, note: str = "") -> Figure:
    one, other = (short(statistics.median(rates(results))) for results in (ours, theirs))
    detail = f"{one} against {other} requests a second{note}"
    return Figure(what, ratios(rates(ours), rates(theirs)), at_least=goal, detail=detail)


def latency(what: str, above: list[float], below: list[float], **goal: float) -> Figure:
    detail = f"{milliseconds(above)} over {milliseconds(below)}"
    return Figure(what, ratios(above, below), "x", goal.get("at_least"), goal.get("at_most"), detail)


def against_litserve(rounds: int, texts: list[str]) -> Iterator[Figure]:
    steps = random.Random(0).choices([8, 16, 32, 64, 128, 256], k=997)
    contests = [
        ("/sample, 64 clients, 8 to 256 steps", Load("/sample", [{"steps": n} for n in steps], 64, 8), 15),
        ("/sample, one client, 64 steps: lower latency", Load("/sample", [{"steps": 64}], 1, 3), 15),
        ("/loglik, 64 clients, 1 sequence each", scoring(texts, 1, 64, 3), 2),
        ("/loglik, 64 clients, 256 sequences each", scoring(texts, 256, 64, 6), 1.5),
    ]
    with jumpflow() as server:
        server.bear(WARM_UP)
        for route in TUNINGS:
            own = [each for each in contests if each[1].route == route]
            best = best_tunings(route, [load for _, load, _ in own])
            for (what, load, goal), tuning in zip(own, best, strict=True):
                yield from contest(what, load, goal, server, tuning, rounds)


def best_tunings(route: str, loads: list[Load]) -> list[Tuning]:
    """For each load. One peer runs at a time, since each takes gigabytes."""
    trials = []
    for tuning in TUNINGS[route]:
        with litserve(route, *tuning) as peer:
            trials.append([(peer.bear(load).rate, tuning) for load in loads])
    return [max(column)[1] for column in zip(*trials, strict=True)]


def contest(
    what: str, load: Load, goal: float, server: Server, tuning: Tuning, rounds: int
) -> Iterator[Figure]:
    batch, wait, workers = tuning
    with litserve(load.route, *tuning) as peer:
        peer.bear(load)  # to warm it
        ours, theirs = take_turns(rounds, (server, load), (peer, load))
    if load.clients == 1:
        yield latency(what, medians(theirs), medians(ours), at_least=goal)
        return
    yield throughput(
        what, ours, theirs, goal, f" (batch {batch}, wait {1000 * wait:g} ms, workers {workers})"
    )
    if load.route == "/sample":
        yield latency(
            "the same: lower p99", [each.p99 for each in theirs], [each.p99 for each in ours], at_least=1
        )


def peak_megabytes(server: Server) -> float:
    return peak_resident_bytes(server.pid) / 1e6


def start_up(rounds: int) -> Iterator[Figure]:
    seconds, megabytes = [], []
    for _ in range(rounds):
        with jumpflow() as server:
            seconds.append(server.seconds_to_start)
            megabytes.append(peak_megabytes(server))
    yield Figure("from the command to /ready", seconds, " s", at_most=5)
    yield Figure("peak memory by then", megabytes, " MB", at_most=600)


def against_itself(rounds: int, texts: list[str]) -> Iterator[Figure]:
    yield from start_up(rounds)
    one = Load("/sample", [{}])
    roomy = "--queue-seconds", "600"  # so that the largest load is held, and not refused
    with jumpflow(*roomy) as server, jumpflow("--no-batching", *roomy) as unbatched:
        crowd = replace(one, clients=32, seconds=3)
        take_turns(1, (server, WARM_UP), (unbatched, WARM_UP))
        batched, apart = take_turns(rounds, (server, crowd), (unbatched, crowd))
        yield throughput("32 clients, one sample each: batching on over off", batched, apart, 4)

        def sampling(**body: int) -> Load:
            return Load("/sample", [body])

        many, few = {"length": 8, "steps": 4096}, {"length": 8, "steps": 32}
        for what, large, small, goal in [
            ("4,096 steps over 32, length 8, one sample", sampling(**many), sampling(**few), 1.3),
            ("the same, 64 samples", sampling(n=64, **many), sampling(n=64, **few), 1.3),
            ("1,000 samples over 100", sampling(n=1000), sampling(n=100), 11),
            ("1,000 sequences scored over 100", scoring(texts, 1000), scoring(texts, 100), 11),
            ("latency with 200 clients over 20", replace(one, clients=200), replace(one, clients=20), 11),
        ]:
            above, below = take_turns(rounds, (server, large), (server, small))
            yield latency(what, medians(above), medians(below), at_most=goal)

        flood = replace(sampling(n=256), clients=8, seconds=3)
        with server.awake(), ThreadPoolExecutor() as pool:
            pairs = [list(pool.map(server.wrk, [replace(one, seconds=3), flood])) for _ in range(rounds)]
        small_times, large_times = (medians(list(column)) for column in zip(*pairs, strict=True))
        yield latency(
            "one sample over 256, in a flood of 8 of the latter", small_times, large_times, at_most=0.25
        )

        before = peak_megabytes(server)
        server.bear(replace(sampling(n=10_000), clients=10, seconds=15))
        after = peak_megabytes(server)
        detail = f"{short(after)} MB over {short(before)} MB"
        yield Figure(
            "peak memory, 10 requests of 10,000 samples over all the above", [after / before], detail=detail
        )
