"""Three times the load that the server can take."""

import asyncio
import time

import numpy as np

from benchmarks.load import Load, jumpflow
from benchmarks.soak.figure import Figure, tally
from benchmarks.soak.traffic import gauges, offer

BODY = {"n": 100}  # enough work that sending and refusing it cost little beside serving it
CLIENTS = 4, 16, 64
FACTOR = 3
WARM_UP = 0.1  # of the run
PROBES_A_SECOND = 10


def overload(seconds: int) -> list[Figure]:
    with jumpflow() as server:
        turn = max(2, seconds // 40)
        peak = max(server.bear(Load("/sample", [BODY], clients, turn)).rate for clients in CLIENTS)
        with server.awake():
            return asyncio.run(flood(server.url, peak, seconds))


async def resident_memory(url: str, start: float, end: float) -> list[float]:
    readings = []
    await asyncio.sleep(start - time.monotonic())
    while time.monotonic() < end:
        readings.append((await gauges(url))["process_resident_memory_bytes"] / 2**20)
        await asyncio.sleep(2)
    return readings


async def flood(url: str, peak: float, seconds: int) -> list[Figure]:
    start, own_cpu = time.monotonic(), time.process_time()
    warm, end = start + WARM_UP * seconds, start + seconds
    (outcomes, offered), (probes, _), memory = await asyncio.gather(
        offer(url, "/sample", BODY, FACTOR * peak, seconds),
        offer(url, "/health", None, PROBES_A_SECOND, seconds),
        resident_memory(url, warm, end),
    )
    own_cpu = (time.process_time() - own_cpu) / seconds
    statuses, answers = [each.status for each in outcomes], [each.status for each in probes]
    served = [each for each in outcomes if each.status == 200 and warm <= each.ended < end]
    useful = len(served) / (end - warm)
    p99 = 1000 * float(np.percentile([each.ended - each.began for each in probes], 99))
    spread = max(memory) / min(memory) - 1
    return [
        Figure(f"Peak, requests for {BODY['n']} names", f"{peak:.1f} a second"),
        Figure(
            f"Offered for {seconds} s",
            f"{offered:.1f} a second, {offered / peak:.2f} times the peak",
            f"{FACTOR} times",
            offered >= 0.99 * FACTOR * peak,
        ),
        Figure("The load generator's CPU", f"{own_cpu:.0%} of a core"),
        Figure("Replies", tally(statuses), "200 and 429 alone", {*statuses} == {200, 429}),
        Figure("Useful throughput", f"{useful / peak:.1%} of the peak", "at least 90%", useful >= 0.9 * peak),
        Figure("`/health` replies", tally(answers), "only 200", {*answers} == {200}),
        Figure("`/health` p99", f"{p99:.1f} ms", "under 100 ms", p99 < 100),
        Figure(
            "Resident memory after warm-up",
            f"{min(memory):.0f} to {max(memory):.0f} MiB, {spread:.1%} apart",
            "within 5%",
            spread <= 0.05,
        ),
    ]
