"""Servers on loopback, and wrk to load them."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx


@dataclass(frozen=True)
class Load:
    route: str
    bodies: Sequence[dict[str, Any]]
    clients: int = 1
    seconds: int = 2


@dataclass(frozen=True)
class Result:
    rate: float
    median: float
    p99: float
    errors: int


@dataclass(frozen=True)
class Server:
    """Frozen between its turns, so that an idle server's polling costs the other one nothing."""

    pid: int
    url: str
    seconds_to_start: float

    @contextmanager
    def awake(self) -> Iterator[None]:
        os.killpg(self.pid, signal.SIGCONT)
        try:
            yield
        finally:
            os.killpg(self.pid, signal.SIGSTOP)

    def bear(self, load: Load) -> Result:
        with self.awake():
            self.settle(load)
            result = self.wrk(load)
            self.settle(load)
        return result

    def settle(self, load: Load) -> None:
        """One request, which ends after any that earlier clients left behind."""
        httpx.post(
            self.url + load.route, json=load.bodies[0], timeout=120, trust_env=False
        ).raise_for_status()

    def wrk(self, load: Load) -> Result:
        with tempfile.NamedTemporaryFile("w") as bodies:
            print(*map(json.dumps, load.bodies), sep="\n", file=bodies, flush=True)
            flags = f"-t1 -c{load.clients} -d{load.seconds} --timeout 120 -s".split()
            command = [
                "wrk",
                *flags,
                str(Path(__file__).with_suffix(".lua")),
                self.url + load.route,
                "--",
                bodies.name,
            ]
            printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        result = Result(**json.loads(printed.splitlines()[-1]))
        if result.errors:
            raise RuntimeError(f"{result.errors} requests failed:\n{printed}")
        return result


@contextmanager
def started(arguments: Callable[[int], list[object]], probe: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, url = [sys.executable, "-m", *map(str, arguments(port))], f"http://127.0.0.1:{port}"
    with httpx.Client(trust_env=False) as client, tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get(url + probe).is_success:
                        break
                time.sleep(0.05)
            else:
                log.seek(0)
                raise RuntimeError(f"{' '.join(command)} ended:\n{log.read().decode()}")
            os.killpg(process.pid, signal.SIGSTOP)
            yield Server(process.pid, url, time.perf_counter() - began)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def jumpflow(*flags: str) -> AbstractContextManager[Server]:
    return started(lambda port: ["jumpflow", "serve", "names", "--port", port, *flags], "/ready")


def litserve(route: str, batch: int, wait: float, workers: int) -> AbstractContextManager[Server]:
    return started(lambda port: ["benchmarks.litserve_peer", route, port, batch, wait, workers], "/health")


def take_turns(rounds: int, *turns: tuple[Server, Load]) -> list[list[Result]]:
    """Each turn's results, round by round."""
    table = [[server.bear(load) for server, load in turns] for _ in range(rounds)]
    return [list(column) for column in zip(*table, strict=True)]
