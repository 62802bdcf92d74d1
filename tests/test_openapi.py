"""schemathesis against a real server. `scripts/soak fuzz` is the long run."""

from collections import Counter

import pytest

from benchmarks.soak.fuzz import LIMITS, MODELS, trials
from jumpflow.models import checkpoint
from jumpflow.service.settings import Limits
from tests.support import running, service_of


@pytest.fixture
def service():
    return service_of(*map(checkpoint.load, sorted(MODELS.glob("*.safetensors"))), limits=Limits(**LIMITS))


def test_no_request_gets_a_5xx_or_a_reply_outside_the_schema(service):
    with running(service) as client:
        done = list(trials(str(client.base_url), cases=120, seed=0))
    assert [each.fault for each in done if each.fault] == []
    replies = Counter((each.route, each.status) for each in done)
    assert min(replies[route, status] for route in ("/sample", "/loglik") for status in (200, 422)) >= 5


def test_a_failure_and_a_reply_outside_the_schema_would_be_noticed(service, monkeypatch):
    async def failing(*_):
        raise RuntimeError

    monkeypatch.setattr(service, "loglik", failing)
    monkeypatch.setattr(service, "models", lambda real=service.models: real() | {"limits": None})
    with running(service) as client:
        done = list(trials(str(client.base_url), cases=8, seed=0))
    assert {each.route for each in done if each.fault} == {"/loglik", "/models"}
