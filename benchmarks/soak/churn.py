"""Reloads, clients that leave and a SIGTERM, all under load."""

import asyncio
import hashlib
import json
import os
import random
import signal
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.load import Server, started
from benchmarks.soak.figure import Figure, tally
from benchmarks.soak.traffic import asking, fetch, gauges, kept_busy
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.model import Model

SMALL, LARGE = {"n": 100}, {"n": 1000}
AT_REST = "queue_depth", "queue_cost", "streams", "bad_checkpoints"
DRAIN_DELAY = 1


def churn(reloads: int, disconnects: int) -> list[Figure]:
    model = checkpoint.load(EMBEDDED["names"])
    with tempfile.TemporaryDirectory() as folder:
        checkpoint.save(model, path := Path(folder, "names.safetensors"))
        command = ["jumpflow", "serve", folder, "--drain-seconds", DRAIN_DELAY, "--port"]
        with started(lambda port: [*command, port], "/ready") as server, server.awake():
            figures = asyncio.run(disturb(server.url, model, path, reloads, disconnects))
            return figures + asyncio.run(terminate(server))


async def wait_for(condition: Callable[[], Awaitable[bool]], seconds: float = 30) -> float:
    """How long it took to come true, or a little over `seconds` if it did not."""
    start = time.monotonic()
    while not await condition() and time.monotonic() - start < seconds:
        await asyncio.sleep(0.05)
    return time.monotonic() - start


async def reload(url: str, model: Model, path: Path, number: int) -> float:
    """The seconds from replacing the file until a reply names its revision."""
    await asyncio.to_thread(checkpoint.save, replace(model, report={"reload": number}), path)
    revision = hashlib.sha256(path.read_bytes()).hexdigest()

    async def live() -> bool:
        status, reply = await fetch(url, "/sample", {"n": 1})
        return status == 200 and revision.startswith(json.loads(reply)["revision"])

    return await wait_for(live)


async def leave(url: str, stream: bool, rng: random.Random) -> bool:
    """Hang up on a large request. False if it was refused or answered first, and so does not count."""
    async with asking(url, "/sample", {**LARGE, "stream": stream}) as reader:
        if stream and b" 200 " not in await reader.readline():
            return False
        try:
            await asyncio.wait_for(reader.read(), rng.uniform(0.005, 0.1))
        except TimeoutError:
            return True
    return False


async def disturb(url: str, model: Model, path: Path, reloads: int, disconnects: int) -> list[Figure]:
    async def reloading() -> list[float]:
        return [await reload(url, model, path, number) for number in range(reloads)]

    async def leaving() -> int:
        rng, left = random.Random(0), 0
        for attempt in range(3 * disconnects):
            if left < disconnects:
                left += await leave(url, attempt % 2 == 1, rng)
        return left

    async def raised() -> dict[str, float]:
        readings = await gauges(url)
        return {name: readings[name] for name in AT_REST if readings[name]}

    async def at_rest() -> bool:
        return not await raised()

    async with kept_busy(url, SMALL, clients=8) as outcomes:
        swaps, left = await asyncio.gather(reloading(), leaving())
    await wait_for(at_rest, seconds=2)
    statuses, stuck = [each.status for each in outcomes], await raised()
    return [
        Figure(f"Slowest of {reloads} reloads", f"{max(swaps):.1f} s", "within 10 s", max(swaps) <= 10),
        Figure("Disconnects, half from streams", f"{left:,}", f"{disconnects:,}", left == disconnects),
        Figure("Replies meanwhile", tally(statuses), "only 200", {*statuses} == {200}),
        Figure("Gauges not at zero afterwards", stuck or "none", "none", not stuck),
    ]


async def terminate(server: Server) -> list[Figure]:
    """As behind a load balancer: new requests stop only when /ready says so."""
    url, clients = server.url, 16

    async def busy() -> bool:
        return (await gauges(url))["queue_depth"] >= clients - 1

    async def draining() -> bool:
        return (await fetch(url, "/ready"))[0] == 503

    async with kept_busy(url, LARGE, clients) as outcomes:
        await wait_for(busy)
        os.kill(server.pid, signal.SIGTERM)
        signalled = time.monotonic()
        await wait_for(draining)
    # WNOWAIT leaves the process for `started` to collect.
    ending = asyncio.to_thread(os.waitid, os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
    end = await asyncio.wait_for(ending, 60)
    assert end
    held = [each for each in outcomes if each.began < signalled < each.ended]
    statuses, late = (
        [each.status for each in outcomes],
        sum(each.ended > signalled + DRAIN_DELAY for each in held),
    )
    return [
        Figure(
            "Requests in hand at SIGTERM",
            f"{len(held)}, of which {late} outlasted the delay",
            "some",
            late > 0,
        ),
        Figure("Replies around SIGTERM", tally(statuses), "only 200", {*statuses} == {200}),
        Figure("Exit status", end.si_status, "0", end.si_status == 0),
    ]
