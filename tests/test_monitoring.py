"""The metrics, and all in deploy/ that reads them."""

import json
import math
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import jsonschema_rs
import numpy as np
import pytest
import torch
import yaml
from prometheus_client import CollectorRegistry, Histogram

from deploy.grafana.dashboard import DASHBOARD
from jumpflow.service.metrics import PERCENTILES, Metrics
from jumpflow.service.settings import Settings
from tests.support import ROOT, client_for, free_port, random_model, running, service_of, wait_until

PROMETHEUS, GRAFANA = ROOT / "deploy/prometheus", ROOT / "deploy/grafana"
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
DOCS = (ROOT / "docs/monitoring.md").read_text("utf-8")

needs_prometheus = pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")


def read_yaml(path):
    return yaml.safe_load(path.read_text())


RULES = read_yaml(PROMETHEUS / "alerts.yml")["groups"][0]["rules"]


def table_under(heading):
    """For each `name` in the first column, the other cells."""
    lines = DOCS.partition(f"\n## {heading}\n")[2].partition("\n## ")[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| `")]
    return {name: others for first, *others in rows for name in re.findall("`(.+?)`", first)}


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Torch's answers about memory, for a process that uses the second of two GPUs."""
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        memory_allocated=lambda gpu: 3 * gpu,
        memory_reserved=lambda gpu: 5 * gpu,
        get_device_properties=lambda _: SimpleNamespace(total_memory=8),
    )
    monkeypatch.setattr("jumpflow.service.metrics.torch", SimpleNamespace(cuda=cuda))


def gpu_memory():
    samples = [each for family in Metrics().registry.collect() for each in family.samples]
    return {tuple(each.labels.values()): each.value for each in samples if "gpu" in each.labels}


def test_gpu_memory_is_reported_for_the_gpu_in_use(pretend_gpu):
    assert gpu_memory() == {("1", "allocated"): 3, ("1", "reserved"): 5, ("1", "total"): 8}


def test_a_scrape_does_not_start_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.delattr(torch.cuda, "device_count")
    assert gpu_memory() == {}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_gpu_memory_counts_a_real_tensor():
    held, memory = torch.zeros(2**20, device="cuda:0"), gpu_memory()
    assert held.nbytes <= memory["0", "allocated"] <= memory["0", "reserved"] < memory["0", "total"]


def test_percentiles_counted_at_once_equal_those_counted_one_by_one():
    values, metrics = np.random.default_rng(0).integers(201, size=1000) / 2, Metrics()
    for part in values[:300], values[300:], np.array([np.nan]):
        metrics.count_percentiles("toy", part)
    registry = CollectorRegistry()
    reference = Histogram("jumpflow_percentile", "", ["model"], registry=registry, buckets=PERCENTILES)
    for value in values:
        reference.labels("toy").observe(value)
    (ours,), (theirs,) = metrics.percentiles.collect(), reference.collect()
    expected = [each[:3] for each in theirs.samples if not each.name.endswith("_created")]
    assert [each[:3] for each in ours.samples] == expected


def test_the_docs_list_every_metric_with_its_labels(pretend_gpu):
    service = service_of()
    with running(service) as client:
        client.post("/sample", json={}).raise_for_status()
    labels = {}
    for family in service.metrics.registry.collect():
        name = family.name.removeprefix("jumpflow_") + "_total" * (family.type == "counter")
        labels[re.sub("^process_.*", "process_*", name)] = {*family.samples[0].labels} - {"le"}
    assert labels == {name: {*re.findall(r"\w+", cells[0])} for name, cells in table_under("Metrics").items()}
    assert [name for name in labels if "revision" in labels[name]] == ["model_info"]


def test_every_alert_is_documented_and_tested_and_says_what_to_do():
    tests = read_yaml(PROMETHEUS / "alerts.test.yml")["tests"]
    fired = {check["alertname"] for test in tests for check in test["alert_rule_test"] if check["exp_alerts"]}
    assert {rule["alert"] for rule in RULES if rule["annotations"]["action"]} == fired
    assert {rule["alert"] for rule in RULES} == fired == table_under("Alerts").keys()


@needs_prometheus
def test_the_alerts_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", PROMETHEUS / "alerts.test.yml"], check=True)


@pytest.fixture
def prometheus_for(tmp_path):
    """Start Prometheus with our configuration, hurried, and aimed at this one server. Gives its queries."""

    def start(target):
        configuration, port = read_yaml(PROMETHEUS / "prometheus.yml"), free_port()
        configuration["global"] |= {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        (job,) = configuration["scrape_configs"]
        job["static_configs"] = [{"targets": [target]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
        shutil.copy(PROMETHEUS / "alerts.yml", tmp_path)
        flags = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",  # Debian's default is the system's own database
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        stack.callback(stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=tmp_path)).kill)
        client = stack.enter_context(closing(client_for(port)))

        def listening():
            try:
                return client.get("/-/ready").is_success
            except httpx.ConnectError:
                return False

        def values(query, **options):
            query = query.replace("$instance", ".+").replace("$__rate_interval", "5m")
            reply = client.post("/api/v1/query", data={"query": query, **options}).raise_for_status()
            return [float(each["value"][1]) for each in reply.json()["data"]["result"]]

        wait_until(listening)
        return values

    with ExitStack() as stack:
        yield start


@needs_prometheus
def test_every_panel_and_alert_finds_its_data_in_a_real_prometheus(prometheus_for, pretend_gpu):
    def traffic(client):
        assert client.post("/sample", json={"n": 20}).is_success
        assert client.post("/loglik", json={"sequences": ["a", "abc", "cccccccc"]}).is_success
        assert client.post("/sample", json={"model": "absent"}).status_code == 404

    with running(service_of(random_model())) as client:
        values = prometheus_for(client.base_url.netloc.decode())
        for sent in 1, 2:  # a rate needs two scrapes with traffic between them
            traffic(client)
            refused = 'jumpflow_refusals_total{code="unknown_model"}'
            scraped = f"max_over_time((timestamp({refused}) and {refused} == {sent})[5m:100ms])"
            wait_until(partial(values, scraped))
    # As of a scrape that worked: on a loaded machine, others may time out.
    values = partial(values, time=values(scraped)[0])
    shown = {
        (panel["title"], target["legendFormat"]): values(target["expr"])
        for panel in PANELS
        for target in panel["targets"]
    }
    selectors = {
        each for rule in RULES for each in re.findall(r"(?:up|jumpflow_\w+)(?:{.*?})?", rule["expr"])
    }
    assert [each for each in selectors if not values(each)] == []
    assert {name: each for name, each in shown.items() if not each or not all(map(math.isfinite, each))} == {}
    assert len(shown["Percentiles of scored sequences", "{{le}}"]) == 10
    for share in [
        ("Batch fill", "{{model}} {{kind}}"),
        ("Passes skipped", "{{model}}"),
        ("Queue or compute", "queue"),
    ]:
        assert all(0 < value < 1 for value in shown[share])


def test_the_dashboard_file_is_up_to_date():
    written = json.loads((GRAFANA / "dashboard.json").read_text())
    assert written == DASHBOARD, "run python -m deploy.grafana.dashboard"


@pytest.mark.skipif("GRAFANA_SCHEMAS" not in os.environ, reason="docs/monitoring.md says where to get them")
def test_the_dashboard_fits_grafanas_schemas():
    def check(value, file, definition):
        schema = json.loads(Path(os.environ["GRAFANA_SCHEMAS"], f"{file}.jsonschema.json").read_text())
        jsonschema_rs.validate(schema | {"$ref": f"#/definitions/{definition}"}, value)

    check(DASHBOARD, "dashboard", "Dashboard")
    for panel in PANELS:
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            check(custom, panel["type"], "FieldConfig")
        for target in panel["targets"]:
            check(target, "prometheus", "Dataquery")


def test_compose_joins_its_parts_on_loopback_and_lets_the_service_drain():
    services = read_yaml(ROOT / "docker-compose.yml")["services"]
    assert all(port.startswith("127.0.0.1:") for each in services.values() for port in each["ports"])
    mounted = [volume.split(":")[0] for each in services.values() for volume in each["volumes"]]
    assert all((ROOT / path).exists() for path in mounted if path.startswith("./"))
    addresses = [
        *read_yaml(PROMETHEUS / "prometheus.yml")["scrape_configs"][0]["static_configs"][0]["targets"],
        read_yaml(GRAFANA / "datasources.yml")["datasources"][0]["url"].removeprefix("http://"),
    ]
    for name, port in (address.split(":") for address in addresses):
        assert services[name]["ports"][0].endswith(f":{port}")
    longest = Settings.drain_seconds + Settings.timeout + 2 * Settings.transfer_seconds
    assert int(services["jumpflow"]["stop_grace_period"].removesuffix("s")) > longest
