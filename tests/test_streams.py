"""Server-sent events, as a real client reads them."""

import asyncio
from contextlib import aclosing

import pytest
from httpx_sse import connect_sse

from jumpflow.models.errors import InputError
from jumpflow.schemas import SampleRequest
from jumpflow.service.stream import MOST_STEPS
from tests.probing import Gate, code_of, intercepted, is_idle, metric
from tests.support import random_model, running, service_of, wait_until


def streaming(client, **body):
    return connect_sse(client, "POST", "/sample", json=body | {"stream": True})


def test_steps_lead_to_the_plain_reply(client):
    body = {"n": 5, "seed": 3}
    with streaming(client, **body) as source:
        *steps, done = source.iter_sse()
    assert ({step.event for step in steps}, done.event) == ({"step"}, "done")
    assert done.json() == client.post("/sample", json=body).json()
    last = {draft["index"]: draft["tokens"] for step in steps for draft in step.json()["drafts"]}
    assert ["".join(last[i]) for i in range(5)] == [each["text"] for each in done.json()["samples"]]


@pytest.mark.parametrize(
    ("body", "code"), [({"n": 10_001}, "invalid_request"), ({"model": "x"}, "unknown_model")]
)
def test_a_request_that_is_not_admitted_gets_an_ordinary_error(client, body, code):
    reply = client.post("/sample", json=body | {"stream": True})
    assert (reply.is_client_error, code_of(reply)) == (True, code)


def test_a_step_is_sent_before_the_next_pass_and_a_later_failure_is_an_event():
    gate = Gate()

    def before_pass(runs):
        if runs[0].started:
            gate.wait()
            raise FloatingPointError

    with running(intercepted(before_pass)) as client:
        with streaming(client, length=8, seed=0) as source:
            events = source.iter_sse()
            assert (next(events).event, metric(client, "streams")) == ("step", 1)
            gate.set()
            assert [(each.event, each.json()["error"]["code"]) for each in events] == [("error", "internal")]
        gate.clear()
        with streaming(client, length=8, seed=0, timeout=0.2) as source:
            assert list(source.iter_sse())[-1].json()["error"]["code"] == "deadline"
        gate.set()
        wait_until(lambda: is_idle(client))
        assert metric(client, "refusals_total", code="deadline") == 1


def test_the_work_does_not_wait_for_a_reader_and_keeps_only_the_newest_steps():
    request = SampleRequest(n=60, length=8, steps=4096, seed=0)

    async def read_late():
        async with service_of(random_model(), batch_tokens=8) as service:
            events = service.stream(request)
            await anext(events)
            while service.tickets:
                await asyncio.sleep(0.01)
            return [event async for event in events]

    *steps, (name, reply) = asyncio.run(read_late())
    assert (name, len(reply["samples"])) == ("done", 60)
    assert MOST_STEPS - 1 <= len(steps) <= MOST_STEPS  # the one read first may have been among them


def test_leaving_the_generator_stops_the_work_and_a_refusal_is_raised():
    gate = Gate()

    async def leave():
        async with intercepted(lambda runs: runs[0].started and gate(runs)) as service:
            with pytest.raises(InputError, match="length"):
                await anext(service.stream(SampleRequest(length=99)))
            async with aclosing(service.stream(SampleRequest(n=10_000))) as events:
                await anext(events)
            while service.tickets:
                await asyncio.sleep(0.01)
            gate.set()

    asyncio.run(leave())
    assert gate.passes <= 1
