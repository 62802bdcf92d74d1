"""Clients on bare sockets. wrk waits for each reply, and httpx would take much of the server's CPU."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

Body = Mapping[str, Any]

PATIENCE = 300  # seconds, after which a request counts as lost


@dataclass(frozen=True)
class Outcome:
    status: int | str  # or what came instead of a whole reply
    began: float
    ended: float


@asynccontextmanager
async def asking(url: str, route: str, body: Body | None = None) -> AsyncIterator[asyncio.StreamReader]:
    """One request on a connection of its own, which is closed on leaving."""
    address, content = urlsplit(url), json.dumps(body) if body else ""
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    head = f"{'POST' if body else 'GET'} {route} HTTP/1.1\r\nHost: {address.netloc}\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode())
    try:
        yield reader
    finally:
        writer.close()


async def fetch(url: str, route: str, body: Body | None = None) -> tuple[int, bytes]:
    async with asyncio.timeout(PATIENCE), asking(url, route, body) as reader:
        head = await reader.readuntil(b"\r\n\r\n")
        return int(head.split()[1]), await reader.read()


async def attempt(url: str, route: str, body: Body | None = None, due: float | None = None) -> Outcome:
    """A reply counts only if it is whole JSON, with all the samples that were asked for."""
    began = due or time.monotonic()
    status: int | str
    try:
        status, content = await fetch(url, route, body)
        reply = json.loads(content)
        if body and status == 200 and len(reply["samples"]) != body["n"]:
            status = "too few samples"
    except (OSError, EOFError, ValueError) as error:
        status = type(error).__name__
    return Outcome(status, began, time.monotonic())


async def offer(
    url: str, route: str, body: Body | None, rate: float, seconds: float
) -> tuple[list[Outcome], float]:
    """Open loop: send on schedule, whatever comes back. Gives the outcomes and the rate really reached.

    Latency runs from when a request was due, so a stall here cannot hide one in the server.
    """
    start, tasks = time.monotonic(), []
    for index in range(1, round(rate * seconds) + 1):
        due = start + index / rate
        await asyncio.sleep(due - time.monotonic())
        tasks.append(asyncio.create_task(attempt(url, route, body, due)))
    reached = len(tasks) / (time.monotonic() - start)
    return [await task for task in tasks], reached


@asynccontextmanager
async def kept_busy(url: str, body: Body, clients: int) -> AsyncIterator[list[Outcome]]:
    """Closed loop: each client asks again and again. On leaving, each waits for its last reply."""
    outcomes: list[Outcome] = []
    stop = asyncio.Event()

    async def client() -> None:
        while not stop.is_set():
            outcomes.append(outcome := await attempt(url, "/sample", body))
            await asyncio.sleep(0 if outcome.status == 200 else 0.1)

    async with asyncio.TaskGroup() as group:
        for _ in range(clients):
            group.create_task(client())
        yield outcomes
        stop.set()


async def gauges(url: str) -> dict[str, float]:
    """The metrics that have no labels, without their prefix."""
    _, text = await fetch(url, "/metrics")
    samples = [each for family in text_string_to_metric_families(text.decode()) for each in family.samples]
    return {each.name.removeprefix("jumpflow_"): each.value for each in samples if not each.labels}
