"""Who is let into the queue."""

import asyncio
import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.schemas import LoglikRequest, SampleRequest
from jumpflow.service.admission import Admission, Speed
from jumpflow.service.failures import TryLater
from jumpflow.service.scheduler import Batch, Lane
from jumpflow.service.settings import Settings
from tests.probing import Gate, code_of, intercepted, is_idle, metric, sent
from tests.support import running, service_of, wait_until

BUDGET = 10_000
costs = st.integers(0, BUDGET // 100) | st.integers(0, BUDGET) | st.integers(BUDGET, 10**15)


def queue_of(costs, **settings):
    """Ten seconds of work at 1,000 a second, and the claims that it took."""
    admission, claims = Admission(Settings(queue_seconds=10, **settings), Speed(1000)), []
    for cost in costs:
        with suppress(TryLater):
            claims.append(admission.admit(cost))
    return admission, claims


@given(st.lists(costs | st.none(), max_size=60), st.randoms())
def test_the_budget_holds_and_all_of_it_comes_back(events, random):
    admission, claims = queue_of([], max_queue=8)
    for cost in events:
        if cost is None and claims:
            admission.release(claims.pop(random.randrange(len(claims))))
        elif cost is not None:
            try:
                claims.append(admission.admit(cost))
            except TryLater as refusal:
                assert claims and 1 <= refusal.seconds <= Settings.timeout
        held = sorted(claim.cost for claim in claims)
        assert (admission.requests, admission.cost) == (len(held), sum(held))
        assert len(held) <= 8 and sum(held[:-1]) + min([*held[-1:], BUDGET / 2]) <= BUDGET
    for claim in claims:
        admission.release(claim)
    assert admission.requests == admission.cost == admission.charged == 0


@given(st.lists(st.integers(BUDGET // 100 + 1, 10**15), max_size=40))
def test_large_requests_never_shut_out_small_ones(large):
    admission, _ = queue_of(large)
    for _ in range(10):
        admission.admit(BUDGET // 100)


@given(st.lists(st.integers(1, BUDGET // 2), min_size=20, max_size=40), st.integers(1, BUDGET // 2))
def test_retry_after_is_when_enough_work_will_have_been_done(earlier, cost):
    admission, claims = queue_of(earlier + [cost] * 100)
    with suppress(TryLater):
        while True:
            claims.append(admission.admit(cost))
    with pytest.raises(TryLater) as refusal:
        admission.admit(cost)
    done = 0
    while claims and done < 1000 * refusal.value.seconds:
        admission.release(claims[0])
        done += claims.pop(0).cost
    admission.admit(cost)
    assert refusal.value.seconds <= math.ceil((cost + BUDGET / 10) / 1000)


def test_the_speed_is_that_of_full_passes():
    speed, lane = Speed(1), Lane("toy", "sample", 10, 100, print)
    speed.measure(Batch(lane, tokens=100), 0.5)
    for _ in range(1000):
        speed.measure(Batch(lane, tokens=1), 0.4)
    assert speed.rate == 2000
    for _ in range(1000):
        speed.measure(Batch(lane, tokens=80), 0.8)
    assert speed.rate == pytest.approx(1000)


def test_the_defaults_admit_sixteen_large_requests_for_names_on_any_machine():
    service = service_of(checkpoint.load(EMBEDDED["names"]))
    service.admission.speed.rate, held = 1, []
    service.engine.run = lambda job: (held.append(job), asyncio.Event().wait())[1]

    async def sixteen(answer, request):
        tasks = [asyncio.create_task(answer(request)) for _ in range(16)]
        while len(held) < 16 and not any(task.done() for task in tasks):
            await asyncio.sleep(0.01)
        assert service.admission.requests == 16
        held.clear()

    asyncio.run(sixteen(service.sample, SampleRequest(n=1000, steps=4096)))
    asyncio.run(sixteen(service.loglik, LoglikRequest(sequences=["maximiliana"] * 1000)))


@pytest.mark.parametrize("setting", [{"max_queue": 1}, {"queue_seconds": 1e-9}])
def test_a_full_queue_says_at_once_when_to_come_back(setting):
    gate = Gate()
    with running(intercepted(gate, **setting)) as client, sent(client, {}) as first:
        wait_until(lambda: gate.passes)
        for stream in False, True:
            reply = client.post("/sample", json={"stream": stream})
            assert (reply.status_code, code_of(reply), reply.headers["retry-after"]) == (
                429,
                "overloaded",
                "1",
            )
        assert metric(client, "queue_cost") > 0
        gate.set()
        assert first.recv(12) == b"HTTP/1.1 200"
        assert (metric(client, "refusals_total", code="overloaded"), is_idle(client)) == (2, True)
        assert client.post("/sample").status_code == 200
