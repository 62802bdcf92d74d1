"""`jumpflow serve` as a process: its signals, its exit status and its log."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from threading import Thread

from httpx_sse import connect_sse

from jumpflow.models import checkpoint
from jumpflow.service.server import Server, configure
from tests.probing import code_of
from tests.support import client_for, free_port, is_ready, random_model, service_of, wait_until

# The real command, but that the steps 13 fail, and the steps 14 wait for a line of standard input.
RIGGED = """
import sys
from jumpflow.cli import main
from jumpflow.models.sampler import Sampler

def advance(self, runs, advance=Sampler.advance):
    if runs[0].options.steps == 13:
        raise ValueError("private")
    if runs[0].options.steps == 14:
        sys.stdin.readline()
    advance(self, runs)

Sampler.advance = advance
main()
"""


@contextmanager
def rigged(folder, *flags):
    checkpoint.save(random_model(), folder / "toy.safetensors")
    port = free_port()
    arguments = [sys.executable, "-c", RIGGED, "serve", *map(str, [folder, "--port", port, *flags])]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=log) as process,
        client_for(port) as client,
    ):
        try:
            wait_until(lambda: process.poll() is not None or is_ready(client))
            yield process, client
        finally:
            process.kill()


def lines_of(folder):
    return [json.loads(line) for line in (folder / "log").read_text().splitlines()]


def test_a_server_follows_its_folder_keeps_secrets_and_finishes_its_work_at_sigterm(tmp_path):
    flags = "--watch-seconds", 0.05, "--api-key", "private-key"
    with rigged(tmp_path, *flags) as (process, client):
        client.headers["authorization"] = "Bearer private-key"
        checkpoint.save(replace(random_model(), steps=5), tmp_path / "toy.safetensors")
        wait_until(lambda: client.post("/sample").json()["steps"] == 5)
        scored = client.post("/loglik?private", json={"sequences": ["abcabc", "private"]})
        failed = client.post("/sample", json={"steps": 13})
        client.post("/sample", json={"model": "private"}), client.get("/private")

        with connect_sse(client, "POST", "/sample", json={"steps": 14, "stream": True}) as source:
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: "Waiting for connections" in (tmp_path / "log").read_text())
            time.sleep(0.7)  # sse-starlette looks twice a second for a reason to cut its streams
            process.stdin.close()
            assert list(source.iter_sse())[-1].event == "done"
        assert process.wait(60) == 0

    lines = lines_of(tmp_path)
    assert "private" not in str(lines).replace(str(tmp_path), "") and "abcabc" not in str(lines)
    (line,) = [each for each in lines if each.get("request_id") == scored.headers["x-request-id"]]
    assert (line["route"], line["status"], line["revision"]) == ("/loglik", 200, scored.json()["revision"])
    assert 0 < line["compute_ms"] <= line["compute_ms"] + line["queue_ms"] <= line["total_ms"]
    cause, line = [each for each in lines if each.get("request_id") == failed.headers["x-request-id"]]
    assert (cause["exception"], line["status"], line["code"]) == ("ValueError", 500, "internal")


def test_requests_are_served_through_the_delay_after_sigterm():
    service, port = service_of(drain_seconds=3600), free_port()
    server = Server(configure(service, "127.0.0.1", port), service)
    (thread := Thread(target=server.run, daemon=True)).start()
    with client_for(port) as client:
        wait_until(lambda: is_ready(client))
        server.handle_exit(signal.SIGTERM, None)
        assert asyncio.run(server.on_tick(1)) is False
        replies = client.get("/ready"), client.get("/health"), client.post("/sample")
        assert [each.status_code for each in replies] == [503, 200, 200]
        assert replies[2].headers["connection"] == "close"
        server.stop_at -= 3600
        wait_until(lambda: not thread.is_alive())


def test_a_stuck_engine_answers_and_ends_the_process(tmp_path):
    with rigged(tmp_path, "--stuck-seconds", 0.2, "--no-log-requests") as (process, client):
        assert code_of(client.post("/sample", json={"steps": 14})) == "unhealthy"
        assert process.wait(60) == 1
    messages = [line["message"] for line in lines_of(tmp_path)]
    assert "request" not in messages and any("stuck" in message for message in messages)
