"""The sampler against the `flow_matching` solver."""

import copy
import ctypes
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.figures import Figure, milliseconds, peak_resident_bytes, ratios, short, timed
from benchmarks.peers import Solver
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.denoiser import Denoiser, Source
from jumpflow.models.devices import has_bfloat16, has_int8
from jumpflow.models.randomness import sample_keys
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from jumpflow.models.transformer import Size
from jumpflow.service.served import fastest_sampler, token_budget

MEDIUM, LARGE = Size(256, 4, 4), Size(768, 12, 12)
PROBE_STEPS = 4
LONG_SECONDS = 5  # a solver run that is longer than this is made once, in slices


@dataclass(frozen=True)
class Case:
    name: str
    samples: int
    length: int
    steps: int
    goals: tuple[float | None, float | None]  # in float32, and in reduced precision
    network: Size | Path = MEDIUM  # with random weights, or a checkpoint
    vocab: int = 50
    source: Source = "mask"

    def denoiser(self, device: torch.device) -> Denoiser:
        if isinstance(self.network, Path):
            return checkpoint.load(self.network, device).need_denoiser()
        torch.manual_seed(0)
        return (
            Denoiser(self.network, self.vocab, self.length, self.source)
            .to(device)
            .eval()
            .requires_grad_(False)
        )


CASES = [
    Case("names, length 6, 64 samples, 128 steps", 64, 6, 128, (40, 50), network=EMBEDDED["names"]),
    Case("L=128, V=50, 16 samples, 1,024 steps", 16, 128, 1024, (13, 28)),
    Case("L=128, V=50, 16 samples, 128 steps", 16, 128, 128, (2.5, 5.5)),
    Case("L=128, V=50, 16 samples, 16 steps", 16, 128, 16, (1.4, 3)),
    Case("L=128, V=50, 16 samples, 1,024 steps, uniform", 16, 128, 1024, (5, 12), source="uniform"),
    Case("L=128, V=32,000, 4 samples, 64 steps", 4, 128, 64, (40, 70), vocab=32_000),
]
GPU_CASE = Case("L=1,024, 12 layers of 768, 8 samples, 1,024 steps", 8, 1024, 1024, (None, 3), network=LARGE)


def precisions(device: torch.device) -> list[str]:
    """float32, and the fastest reduced precision that the processor has instructions for."""
    reduced, native = ("int8", has_int8()) if device.type == "cpu" else ("bfloat16", has_bfloat16(device))
    return ["float32", reduced] if native else ["float32"]


def in_bfloat16(denoiser: Denoiser) -> Denoiser:
    narrow = copy.deepcopy(denoiser)
    narrow.transformer.narrow(torch.bfloat16)
    return narrow


def as_served(denoiser: Denoiser, precision: str) -> tuple[Denoiser, Sampler]:
    """A copy that is set up as the service would, leaving the solver's as it is."""
    own = copy.deepcopy(denoiser)
    return own, fastest_sampler(own, precision, torch.get_num_threads())


def ours(case: Case, denoiser: Denoiser, precision: str) -> Callable[[], object]:
    """The case's work, with a new seed for every call."""
    own, sampler = as_served(denoiser, precision)
    seeds, threads = itertools.count(), torch.get_num_threads()
    lengths, budget = np.full(case.samples, case.length), token_budget(own.transformer.cost, sampler.device)

    def work() -> None:
        torch.set_num_threads(1 if own.transformer.runtime else threads)  # as on the engine's thread
        sampler.sample(sample_keys(next(seeds), case.samples), lengths, Options(case.steps), budget)
        torch.set_num_threads(threads)

    return work


def solve(case: Case, solver: Solver, batch: int) -> None:
    for _ in range(case.samples // batch):
        solver.sample(np.full(batch, case.length), case.steps)


def probe(case: Case, contenders: list[tuple[Solver, int]], rounds: int) -> list[list[float]]:
    """Seconds for a few steps of each solver and batch size, taking turns, after a round to warm up."""
    brief = replace(case, steps=PROBE_STEPS)
    table = [[timed(lambda each=each: solve(brief, *each)) for each in contenders] for _ in range(rounds + 1)]  # type: ignore[misc]
    return [list(column) for column in zip(*table[1:], strict=True)]


def race(
    case: Case, solver: Solver, batch: int, runs: int, rounds: int, rival: Callable[[], None]
) -> list[float]:
    """Run the solver whole, stopping its clock `rounds` times for the rival. Seconds a run, by round."""
    passes = runs * case.steps * (case.samples // batch)
    stops, count, seconds = {passes * stop // rounds for stop in range(1, rounds)}, itertools.count(), []

    started = time.perf_counter()

    def stop() -> None:
        nonlocal started
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append((time.perf_counter() - started) * rounds / runs)
        rival()
        started = time.perf_counter()

    solver.before_pass = lambda: stop() if next(count) in stops else None
    for _ in range(runs):
        solve(case, solver, batch)
    stop()
    solver.before_pass = lambda: None
    return seconds


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most memory in use at any moment, beyond what was before: resident memory, or the GPU's."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # or the work would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = peak_resident_bytes(os.getpid())
    work()
    return peak_resident_bytes(os.getpid()) - before


def measure(case: Case, device: torch.device, rounds: int) -> Iterator[Figure]:
    denoiser = case.denoiser(device)
    solver = Solver(denoiser)
    batches = [case.samples // part for part in (1, 2, 4, 8) if part <= case.samples]
    trials = probe(case, [(solver, batch) for batch in batches], 3)
    brief, batch = min(zip(map(statistics.median, trials), batches, strict=True))

    runners = {name: ours(case, denoiser, name) for name in precisions(device)}
    for runner in runners.values():
        runner()  # fill the opening book and record the graphs, as a server's first requests do
    times: dict[str, list[float]] = {name: [] for name in runners}

    def rival() -> None:
        for name, runner in runners.items():
            repeats = [timed(runner)]
            while sum(repeats) < 0.5:
                repeats.append(timed(runner))
            times[name].append(statistics.mean(repeats))

    runs = 1 if brief / PROBE_STEPS * case.steps > LONG_SECONDS else rounds
    theirs = race(case, solver, batch, runs, rounds, rival)
    for (name, seconds), goal in zip(times.items(), case.goals, strict=False):
        detail = f"{milliseconds(seconds)} against {milliseconds(theirs)} at batch {batch}"
        yield Figure(
            case.name if name == "float32" else f"{case.name}, {name}",
            ratios(theirs, seconds),
            "x",
            goal,
            None,
            detail,
        )
    if case.vocab > 1000:
        held = peak_bytes(lambda: solve(replace(case, steps=2), solver, case.samples), device)
        used = peak_bytes(ours(case, denoiser, "float32"), device)
        detail = f"{short(used / 1e6)} MB against {short(held / 1e6)} MB"
        yield Figure("the same: less working memory", [held / used], at_least=10, detail=detail)


def against_solver(device: torch.device, rounds: int) -> Iterator[Figure]:
    for case in CASES + [GPU_CASE] * (device.type == "cuda"):
        yield from measure(case, device, rounds)


def pretrained(path: Path, device: torch.device, rounds: int) -> Iterator[Figure]:
    for samples in 1, 8:
        case = Case(f"L=32, 128 steps, a request for {samples}", samples, 32, 128, (10, 10), path)
        yield from measure(case, device, rounds)


def solver_variants(device: torch.device, rounds: int) -> Iterator[Figure]:
    """How much the solver gains a step from the usual remedies. Its cost a step does not depend on N."""
    for case in [GPU_CASE] if device.type == "cuda" else [CASES[0], CASES[1], CASES[-1]]:
        denoiser, name = case.denoiser(device), ", ".join(case.name.split(", ")[:2])
        native = has_bfloat16(device)
        solvers = [Solver(denoiser), Solver(denoiser, compiled=True)]
        eager, compiled = probe(case, [(solver, case.samples) for solver in solvers], rounds)
        yield Figure(f"{name}: under torch.compile", ratios(eager, compiled))
        # Emulated bfloat16 is so slow that one row has to do.
        case = case if native else replace(case, samples=max(1, 128 // case.length))
        solvers = [Solver(denoiser), Solver(in_bfloat16(denoiser))]
        eager, narrow = probe(case, [(solver, case.samples) for solver in solvers], rounds if native else 1)
        detail = "" if native else f"emulated, at batch {case.samples}"
        yield Figure(f"{name}: in bfloat16", ratios(eager, narrow), detail=detail)
