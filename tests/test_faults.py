"""One request's trouble stays its own, and the probes tell the truth."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import pytest
import torch

from jumpflow.models.devices import cpu_quota
from jumpflow.service.server import configure
from tests.support import random_model, running, service_of, wait_until


def intercepted(before_pass, **settings):
    """A service that calls `before_pass(runs)` ahead of each sampling pass."""
    service = service_of(random_model(source="uniform"), **settings)
    served = service.served["toy"]
    served.sampling = replace(
        served.sampling, advance=lambda runs: (before_pass(runs), served.sampler.advance(runs))
    )
    return service


def crowd(service, client, bodies, gate):
    """Send all the requests, and open the gate once all are held."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = pool.map(lambda body: client.post("/sample", json=body), bodies)
        wait_until(lambda: len(service.engine.replies) == len(bodies))
        gate.set()
        return list(replies)


def test_a_failing_request_does_not_fail_its_batch():
    gate, shared = Event(), []

    def before_pass(runs):
        gate.wait()
        if any(run.options.steps == 13 and run.passes == 2 for run in runs):
            shared.append(len(runs))
            raise FloatingPointError

    bodies = [{"steps": steps, "seed": 0, "length": 8} for steps in range(10, 16)]
    with running(service := intercepted(before_pass)) as client:
        replies = crowd(service, client, bodies, gate)
        assert max(shared) > 1
        assert [reply.status_code for reply in replies] == [200, 200, 200, 500, 200, 200]
        assert replies[3].json()["error"]["code"] == "internal"
        assert replies[4].json() == client.post("/sample", json=bodies[4]).json()


def test_running_out_of_memory_splits_the_batch():
    gate, refused = Event(), []

    def before_pass(runs):
        gate.wait()
        if len(runs) > 2:
            refused.append(len(runs))
            raise torch.OutOfMemoryError

    bodies = [{"seed": seed, "length": 8} for seed in range(7)]
    with running(service := intercepted(before_pass)) as client:
        replies = [reply.json() for reply in crowd(service, client, bodies, gate)]
        assert refused
        assert replies == [client.post("/sample", json=body).json() for body in bodies]


def test_closing_the_socket_stops_the_work():
    passes = []
    with running(service := intercepted(lambda runs: (passes.append(1), time.sleep(0.01)))) as client:
        body = b'{"n": 10000, "steps": 16384}'  # thousands of passes
        with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
            connection.sendall(
                b"POST /sample HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
            )
            wait_until(lambda: passes)
        wait_until(lambda: not service.engine.scheduler.jobs and not service.engine.replies)
        assert len(passes) < 500
        assert 'route="/sample",status="499"} 1' in client.get("/metrics").text


def test_probes_answer_during_a_pass_and_fail_when_it_is_stuck():
    gate = Event()
    service = intercepted(lambda runs: gate.wait())
    with running(service) as client, ThreadPoolExecutor() as pool:
        reply = pool.submit(client.post, "/sample")
        wait_until(lambda: service.engine.busy_since < time.monotonic())
        assert client.get("/health").status_code == client.get("/ready").status_code == 200
        service.engine.busy_since -= service.settings.stuck_seconds
        assert client.get("/health").status_code == client.get("/ready").status_code == 503
        gate.set()
        assert reply.result().status_code == 200
        wait_until(lambda: client.get("/health").status_code == 200)


def test_a_dead_engine_answers_those_waiting_and_fails_the_probes():
    def die(runs):
        raise SystemExit

    with running(intercepted(die)) as client:
        assert client.post("/sample").status_code == 500
        assert [client.get(route).status_code for route in ("/health", "/ready")] == [503, 503]
        assert client.post("/sample").status_code == 503


def test_a_warming_server_is_alive_and_not_ready():
    gate, service = Event(), service_of()
    service.served["toy"].warm = gate.wait
    with running(service, wait=lambda client: True) as client:
        assert [client.get(route).status_code for route in ("/health", "/ready")] == [200, 503]
        assert client.post("/sample").json()["error"]["code"] == "not_ready"
        gate.set()
        wait_until(lambda: client.get("/ready").status_code == 200)


def test_a_full_queue_says_when_to_come_back():
    gate = Event()
    with (
        running(service := intercepted(lambda runs: gate.wait(), max_queue=1)) as client,
        ThreadPoolExecutor() as pool,
    ):
        first = pool.submit(client.post, "/sample")
        wait_until(lambda: service.engine.replies)
        second = client.post("/sample")
        gate.set()
        assert (first.result().status_code, second.status_code) == (200, 429)
        assert int(second.headers["retry-after"]) >= 1


def test_a_model_that_overflows_gives_errors_and_no_false_numbers():
    model = random_model()
    for network in model.flow.base, model.denoiser:
        network.transformer.from_end[7] = torch.inf  # met only by rows of length 8
    service = service_of(model)
    service.warm = False
    with running(service) as client:
        bad, good = client.post("/loglik", json={"sequences": ["a" * 8, "ab"]}).json()["results"]
        assert (bad["loglik"], bad["error"]["code"], good["loglik"] < 0) == (None, "not_finite", True)
        assert [client.post("/sample", json={"length": n}).status_code for n in (8, 7)] == [500, 200]


def test_keep_alive_outlasts_the_usual_proxies():
    assert configure(service_of(), "127.0.0.1", 0).timeout_keep_alive > 600


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2.5),
        ({"cpu.max": "max 100000\n"}, float("inf")),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
        ({}, float("inf")),
    ],
)
def test_the_containers_cpu_quota_is_read(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores
