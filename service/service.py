"""The models being served and their engine, without HTTP."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from typing import Self, TypeVar

import torch

from jumpflow.models.devices import tune_process
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.schemas import LoglikReply, LoglikRequest, ModelsReply, Request, SampleReply, SampleRequest
from jumpflow.service import sampling, scoring
from jumpflow.service.admission import Admission, Speed
from jumpflow.service.engine import Engine, engine_failed
from jumpflow.service.failures import TryLater
from jumpflow.service.logs import Trace
from jumpflow.service.metrics import Metrics
from jumpflow.service.served import Served
from jumpflow.service.settings import Settings
from jumpflow.service.stream import Event, Stream
from jumpflow.service.ticket import Ticket

T = TypeVar("T")

GUESSED_SPEED = {"cpu": 1e11, "cuda": 2e13}  # multiplications a second, until a pass has been measured

log = logging.getLogger("jumpflow")


def check_device(device: torch.device) -> None:
    """Raise if the device can do nothing at all, as after most of CUDA's errors."""
    try:
        with suppress(torch.OutOfMemoryError):
            torch.ones(1, device=device).sum().item()
    except Exception as error:
        log.critical("The device %s is broken: %s", device, error)
        raise


class Service:
    """Use it in `async with`, which runs the engine."""

    def __init__(
        self, models: Sequence[Model], device: torch.device, settings: Settings, warm: bool = True
    ) -> None:
        self.settings, self.limits, self.device, self.warm = settings, settings.limits, device, warm
        self.threads = tune_process(settings.threads)
        self.metrics, speed = Metrics(), Speed(GUESSED_SPEED[device.type])
        self.engine = Engine(self.metrics, speed, partial(check_device, device), settings.batching)
        self.admission = Admission(settings, speed)
        self.tickets: set[Ticket] = set()
        self.draining = False
        self.offer({model.name: Served(model, device, self.threads, settings) for model in models})
        self.metrics.ready.set_function(lambda: self.ready)
        self.metrics.queue_depth.set_function(lambda: self.admission.requests)
        self.metrics.queue_cost.set_function(lambda: self.admission.cost)
        self.metrics.queue_budget.set_function(lambda: self.admission.budget)

    async def __aenter__(self) -> Self:
        self.engine.start(lambda: self.prepare(*self.served.values()))
        self.watchdog = asyncio.create_task(self.engine.fail_if_stuck(self.settings.stuck_seconds))
        return self

    async def __aexit__(self, *_: object) -> None:
        self.watchdog.cancel()
        self.engine.stop()

    def prepare(self, *new: Served) -> None:
        """On the engine's thread."""
        # Where ONNX Runtime does the heavy work, torch's idle threads would only spin on its cores.
        denoisers = [each.model.denoiser for each in (*self.served.values(), *new) if each.model.denoiser]
        torch.set_num_threads(1 if all(each.transformer.runtime for each in denoisers) else self.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        for served in new if self.warm else []:
            served.warm()

    def offer(self, served: dict[str, Served]) -> None:
        """From now on, new requests go to these. The first is the default."""
        self.served = served
        self.metrics.list_models((name, each.model.revision, each.precision) for name, each in served.items())

    @property
    def ready(self) -> bool:
        return self.engine.ready.is_set() and not (self.engine.failed or self.draining)

    def check_alive(self) -> None:
        if self.engine.failed:
            raise engine_failed()

    def check_warm(self) -> None:
        self.check_alive()
        if not self.engine.ready.is_set():
            raise TryLater("not_ready", "the models are warming up")

    def find(self, name: str | None) -> Served:
        if name is None:
            return next(iter(self.served.values()))
        if name not in self.served:
            raise InputError("unknown_model", f"model: {name!r} is not served; use {', '.join(self.served)}")
        return self.served[name]

    def models(self) -> ModelsReply:
        return {"models": [served.info() for served in self.served.values()], "limits": asdict(self.limits)}

    async def sample(self, request: SampleRequest, trace: Trace | None = None) -> SampleReply:
        ticket = self._ticket(request, trace)
        return await self._answer(ticket, request, sampling.sample(ticket, request))

    async def loglik(self, request: LoglikRequest, trace: Trace | None = None) -> LoglikReply:
        ticket = self._ticket(request, trace)
        return await self._answer(ticket, request, scoring.loglik(ticket, request))

    async def stream(self, request: SampleRequest) -> AsyncIterator[Event]:
        """Each event's name and data. A request that is not admitted raises its error."""
        with closing(await self.open_stream(request)) as stream:
            async for event in stream.events():
                yield event

    async def open_stream(self, request: SampleRequest, trace: Trace | None = None) -> Stream:
        """Once it is admitted. The caller closes it."""
        ticket = self._ticket(request, trace)

        async def work(watch: sampling.Watch) -> SampleReply:
            return await self._answer(ticket, request, sampling.sample(ticket, request, watch))

        stream = Stream(ticket, request.n, work)
        await stream.admission()
        return stream

    def _ticket(self, request: Request, trace: Trace | None) -> Ticket:
        served, trace = self.find(request.model), trace or Trace()
        trace.model, trace.revision = served.model.name, served.model.revision
        return Ticket(served, self.limits, self.metrics, self.engine, self.admission, trace)

    async def _answer(self, ticket: Ticket, request: Request, work: Awaitable[T]) -> T:
        seconds = min(self.settings.timeout, request.timeout or self.settings.timeout)
        self.tickets.add(ticket)
        try:
            async with asyncio.timeout(seconds):
                return await work
        except TimeoutError:
            raise InputError("deadline", f"timeout: not finished within {seconds:g} seconds") from None
        finally:
            self.tickets.remove(ticket)
            ticket.release()
