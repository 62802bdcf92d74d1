"""The real Traefik, with the files of deploy/traefik, over two replicas on loopback."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from jumpflow import Client
from jumpflow.models import checkpoint
from tests.crowd import asking, crowd
from tests.probing import series
from tests.support import ROOT, client_for, command, free_port, is_ready, random_model, wait_until

TRAEFIK = shutil.which("traefik", path=os.pathsep.join([os.environ["PATH"], str(ROOT / ".programs/bin")]))
DRAIN_SECONDS = 3  # past the interval of Traefik's checks


@contextmanager
def process_of(arguments):
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def traefik(folder, port, replica_ports):
    """Only the addresses are changed."""
    static, routes = ((ROOT / f"deploy/traefik/{name}.yml").read_text() for name in ("traefik", "routes"))
    for number, own in enumerate(replica_ports, 1):
        routes = routes.replace(f"jumpflow-{number}:8000", f"127.0.0.1:{own}")
    (folder / "routes.yml").write_text(routes)
    static = static.replace(":8000", f"127.0.0.1:{port}").replace("/etc/traefik", str(folder))
    (folder / "traefik.yml").write_text(static)
    return [TRAEFIK, f"--configFile={folder / 'traefik.yml'}"]


def has_served(port):
    with client_for(port) as http:
        wanted = {"route": "/sample", "status": "200"}
        return is_ready(http) and any(
            each.value >= 2 for each in series(http, "requests_total") if each.labels == wanted
        )


@pytest.mark.skipif(not TRAEFIK, reason="needs Traefik")
def test_a_rolling_restart_fails_no_request(tmp_path):
    checkpoint.save(random_model(source="uniform"), model := tmp_path / "toy.safetensors")
    front, *ports = free_port(), free_port(), free_port()
    with ExitStack() as stack:

        def replica(port):
            arguments = command("serve", model, "--port", port, "--drain-seconds", DRAIN_SECONDS)
            return stack.enter_context(process_of(arguments))

        replicas, direct = [*map(replica, ports)], [stack.enter_context(client_for(port)) for port in ports]
        wait_until(lambda: all(map(is_ready, direct)))
        stack.enter_context(process_of(traefik(tmp_path, front, ports)))
        proxied = stack.enter_context(client_for(front))
        wait_until(lambda: is_ready(proxied))

        with Client(str(proxied.base_url), retries=0) as client, crowd(*asking(client) * 2) as replies:
            for port, process in zip(ports, replicas, strict=True):
                wait_until(lambda: all(map(has_served, ports)))
                process.terminate()
                assert process.wait(60) == 0
                replica(port)
            wait_until(lambda: all(map(has_served, ports)))
        for reply in replies[::10]:
            assert reply == direct[0].post("/sample", json={"n": 3, "seed": reply["seed"]}).json()
        assert proxied.get("/metrics").status_code == 404


def test_the_compose_file_names_the_replicas_that_traefik_and_prometheus_look_for():
    services = yaml.safe_load((ROOT / "docker-compose.replicas.yml").read_text())["services"]
    replicas = [f"{name}:8000" for name, service in services.items() if "build" in service]
    routes = yaml.safe_load((ROOT / "deploy/traefik/routes.yml").read_text())
    balancer = routes["http"]["services"]["jumpflow"]["loadBalancer"]
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/replicas.yml").read_text())["scrape_configs"]
    assert [each["url"].removeprefix("http://") for each in balancer["servers"]] == replicas
    assert job["static_configs"] == [{"targets": replicas}]
