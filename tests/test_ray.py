"""Two replicas on a real Ray, from deploy/ray.yml."""

import os
import signal
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from jumpflow import Client
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.service.settings import Limits, Settings
from tests import cluster
from tests.crowd import asking, crowd
from tests.probing import code_of, sent, series
from tests.support import ROOT, client_for, free_port, random_model, running, service_of

pytestmark = [
    pytest.mark.skipif(not find_spec("ray"), reason="the extra `ray` is not installed"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

ENDLESS = {"n": 500, "length": 8, "steps": 16_384, "corrector": 1000}


def test_the_arguments_are_the_commands_options(monkeypatch):
    from jumpflow.ray import parse

    monkeypatch.setenv("JUMPFLOW_API_KEY", "secret")
    settings = Settings(batching=False, api_key="secret", limits=Limits(max_samples=5))
    for args in [
        {"paths": ["a", "b"], "batching": False, "max_samples": 5},  # from a config
        {"paths": f"a{os.pathsep}b", "batching": "false", "max_samples": "5"},  # from `serve run`
    ]:
        assert parse(args) == ([Path("a"), Path("b")], settings)
    for name, value, words in [
        ("colour", "red", "colour: no such option"),
        ("port", 80, "port: .* http_options"),
        ("max_queue", 0, "max-queue"),
        ("api_key", None, "api_key: give it a value"),
        ("device", "cuda:1", "Ray chooses"),
    ]:
        with pytest.raises(InputError, match=words):
            parse({name: value})


def test_a_replica_reserves_its_device():
    from jumpflow.ray import build

    def reserved(**args):
        return build(args)._bound_deployment.ray_actor_options

    assert reserved() == {"num_cpus": 1, "num_gpus": 0}
    assert reserved(device="cuda", threads=3) == {"num_cpus": 3, "num_gpus": 1}


def eventually(condition):
    """Each look costs the cluster something, and a replica is slow to start on a loaded machine."""
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.25)


def by_replica(http, name, **labels):
    found = Counter()
    for each in series(http, name):
        if labels.items() <= each.labels.items():
            found[each.labels["instance"]] += each.value
    return dict(found)


@pytest.fixture
def fleet(tmp_path):
    config, port = yaml.safe_load((ROOT / "deploy/ray.yml").read_text()), free_port()
    config["http_options"]["port"] = port
    (application,) = config["applications"]
    application["deployments"][0]["autoscaling_config"]["max_replicas"] = 2
    singles = {}

    def deploy(steps):
        """A new revision, and a single server of it to compare with."""
        (folder := tmp_path / str(steps)).mkdir()
        checkpoint.save(
            replace(random_model(source="uniform"), steps=steps), file := folder / "toy.safetensors"
        )
        application["args"]["paths"] = [str(folder)]
        (folder / "ray.yml").write_text(yaml.safe_dump(config))
        drive(cluster.serve_run, folder / "ray.yml")
        model = checkpoint.load(file)
        singles[model.revision] = stack.enter_context(running(service_of(model)))
        return model.revision

    def check(replies):
        for reply in replies:
            single = singles[reply["revision"]]
            assert reply == single.post("/sample", json={"n": 3, "seed": reply["seed"]}).json()

    with ExitStack() as stack:
        drive, http = stack.enter_context(cluster.cluster()), stack.enter_context(client_for(port))
        yield SimpleNamespace(drive=drive, http=http, url=str(http.base_url), deploy=deploy, check=check)


def test_two_replicas_serve_as_one_through_an_update_a_kill_and_a_failed_engine(fleet):
    """One test, since each start of Ray or of a replica takes seconds."""
    first = fleet.deploy(steps=4)
    eventually(lambda: fleet.drive(cluster.running) == 2)
    they_answer_and_count_as_one(fleet)
    a_client_that_leaves_stops_its_work(fleet)
    an_update_swaps_the_revision_and_fails_no_request(fleet, first)
    a_kill_loses_nothing(fleet)
    a_failed_engine_is_replaced(fleet)


def they_answer_and_count_as_one(fleet):
    def answered():
        return by_replica(fleet.http, "requests_total", route="/sample", status="200")

    with Client(fleet.url, retries=0) as client:
        with crowd(*asking(client)) as replies:
            eventually(lambda: min(answered().values()) >= 3)
        fleet.check(replies)
        eventually(lambda: sum(answered().values()) == len(replies))
        assert len(answered()) == 2
        passes = sum(reply["usage"]["passes"] for reply in replies)
        eventually(lambda: sum(by_replica(fleet.http, "passes_total").values()) == passes)
        assert client.loglik(["abc"])["results"][0]["loglik"] < 0
    assert code_of(fleet.http.post("/sample", json={"model": "absent"})) == "unknown_model"
    assert fleet.http.get("/").is_success and fleet.http.get("/openapi.json").is_success


def a_client_that_leaves_stops_its_work(fleet):
    def total(name, **labels):
        return sum(by_replica(fleet.http, name, **labels).values())

    with sent(fleet.http, ENDLESS), Client(fleet.url) as client:
        stream = client.stream(**ENDLESS)
        assert next(stream)[0] == "step"  # and so the proxy does not wait for the end
        eventually(lambda: total("queue_depth") == 2)
        stream.close()
    eventually(lambda: total("requests_total", route="/sample", status="499") == 2)
    eventually(lambda: total("queue_depth") == total("streams") == 0)


def an_update_swaps_the_revision_and_fails_no_request(fleet, first):
    with Client(fleet.url, retries=0) as client, crowd(*asking(client)) as replies:
        second = fleet.deploy(steps=5)
        eventually(lambda: len(by_replica(fleet.http, "model_info", revision=second)) == 2)
        eventually(lambda: fleet.drive(cluster.running) == 2 and replies[-1]["revision"] == second)
    fleet.check(replies)
    assert replies[0]["revision"] == first
    eventually(lambda: not by_replica(fleet.http, "model_info", revision=first))


def replaced(fleet, victim):
    ready = by_replica(fleet.http, "ready")
    return victim not in ready and sum(ready.values()) == 2 and fleet.drive(cluster.running) == 2


def a_kill_loses_nothing(fleet):
    victim = min(by_replica(fleet.http, "ready"))
    with Client(fleet.url) as client, crowd(*asking(client)[:1] * 3) as replies:
        fleet.drive(cluster.hold_engine, victim)  # so that it surely dies with a request in hand
        eventually(lambda: by_replica(fleet.http, "queue_depth").get(victim))
        os.kill(fleet.drive(cluster.pid_of, victim), signal.SIGKILL)
        eventually(lambda: replaced(fleet, victim))
    fleet.check(replies)
    assert sorted(reply["seed"] for reply in replies) == list(range(len(replies)))


def a_failed_engine_is_replaced(fleet):
    victim = min(by_replica(fleet.http, "ready"))
    with Client(fleet.url, retries=60) as client, crowd(*asking(client)[:1] * 3) as replies:
        fleet.drive(cluster.break_engine, victim)
        eventually(lambda: replaced(fleet, victim))
    fleet.check(replies)
