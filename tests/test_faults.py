"""One request's trouble stays its own, and the probes tell the truth."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch

from jumpflow.models.devices import cpu_quota
from jumpflow.models.tokenizer import Tokenizer
from jumpflow.service.server import configure
from jumpflow.service.service import check_device
from tests.probing import Gate, code_of, intercepted, is_idle, metric, sent
from tests.support import random_model, running, service_of, wait_until


def crowd(service, client, bodies, gate):
    """Send all the requests, and open the gate once all are held."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = pool.map(lambda body: client.post("/sample", json=body), bodies)
        wait_until(lambda: len(service.engine.replies) == len(bodies))
        gate.set()
        return list(replies)


def probes(client):
    return [client.get(route).status_code for route in ("/health", "/ready")]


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


@pytest.mark.parametrize("stream", [False, True])
def test_closing_the_socket_stops_the_work_by_the_next_pass(stream):
    gate = Gate()
    with running(service := intercepted(gate)) as client:
        with sent(client, {"n": 10_000, "steps": 16_384, "stream": stream}):
            wait_until(lambda: gate.passes)
        wait_until(lambda: not service.engine.replies)
        gate.set()
        wait_until(lambda: not service.engine.scheduler.jobs and is_idle(client))
        assert (gate.passes, metric(client, "requests_total", route="/sample", status="499")) == (1, 1)


@pytest.mark.parametrize(("setting", "field"), [(300, 0.2), (0.2, 1e9), (0.2, None)])
def test_the_sooner_deadline_stops_the_work(setting, field):
    gate = Gate()
    with running(service := intercepted(gate, timeout=setting)) as client:
        reply = client.post("/sample", json={"n": 1000, "timeout": field})
        assert (reply.status_code, code_of(reply)) == (504, "deadline")
        assert "0.2 seconds" in reply.text
        gate.set()
        wait_until(lambda: not service.engine.scheduler.jobs and is_idle(client))
        assert gate.passes <= 1


def test_probes_answer_during_a_pass():
    gate = Gate()
    with running(intercepted(gate)) as client, sent(client, {}):
        wait_until(lambda: gate.passes)
        assert probes(client) == [200, 200]
        gate.set()


def test_probes_and_small_requests_are_answered_while_a_large_one_is_tokenized(client, monkeypatch):
    gate, encode = Gate(), Tokenizer.encode
    monkeypatch.setattr(Tokenizer, "encode", lambda *arguments: (gate(None), encode(*arguments))[1])
    with sent(client, {"sequences": ["a" * 100_000]}, "/loglik") as large:
        wait_until(lambda: gate.passes)
        assert (probes(client), client.post("/sample").status_code) == ([200, 200], 200)
        gate.set()
        assert large.recv(12) == b"HTTP/1.1 200"


def test_a_stuck_engine_answers_those_waiting_and_fails_the_probes():
    gate = Gate()
    with running(intercepted(gate, stuck_seconds=0.1)) as client:
        assert code_of(client.post("/sample")) == "unhealthy"
        assert probes(client) == [503, 503]
        gate.set()


def test_a_dead_engine_answers_those_waiting_and_fails_the_probes():
    with running(intercepted(lambda runs: sys.exit())) as client:
        assert [client.post("/sample").status_code for _ in range(2)] == probes(client) == [503, 503]
        assert metric(client, "ready") == 0


def test_a_broken_device_is_the_engines_failure_and_not_a_requests():
    service = intercepted(lambda runs: 1 / 0)
    with running(service) as client:
        assert (code_of(client.post("/sample")), probes(client)) == ("internal", [200, 200])
        service.engine.check_device = lambda: check_device(torch.device("meta"))  # nothing can be read there
        assert (code_of(client.post("/sample")), probes(client)) == ("unhealthy", [503, 503])


def test_a_warming_server_is_alive_and_not_ready():
    gate, service = Event(), service_of()
    service.served["toy"].warm = gate.wait
    with running(service, wait=lambda client: True) as client:
        assert probes(client) == [200, 503]
        assert client.post("/sample").json()["error"]["code"] == "not_ready"
        gate.set()
        wait_until(lambda: client.get("/ready").status_code == 200)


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
