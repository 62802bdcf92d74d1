"""The models being served and their engine, without HTTP."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import torch

from jumpflow.models.devices import tune_process
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.schemas import LoglikReply, LoglikRequest, ModelsReply, Request, SampleReply, SampleRequest
from jumpflow.service import sampling, scoring
from jumpflow.service.engine import Engine
from jumpflow.service.metrics import Metrics
from jumpflow.service.served import Served
from jumpflow.service.settings import Settings
from jumpflow.service.ticket import Ticket


class Service:
    """Use it in `async with`, which runs the engine."""

    def __init__(
        self, models: Sequence[Model], device: torch.device, settings: Settings, warm: bool = True
    ) -> None:
        self.settings, self.limits, self.device, self.warm = settings, settings.limits, device, warm
        self.threads = tune_process(settings.threads)
        self.served = {model.name: Served(model, device, self.threads, settings) for model in models}
        self.metrics = Metrics()
        self.engine = Engine(self.metrics, settings.batching)
        self.metrics.queue_depth.set_function(lambda: len(self.engine.replies))
        for name, served in self.served.items():
            self.metrics.model_info.labels(name, served.model.revision, served.precision).set(1)

    async def __aenter__(self) -> Self:
        self.engine.start(self._prepare)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.engine.stop()

    def _prepare(self) -> None:
        # Where ONNX Runtime does the heavy work, torch's idle threads would only spin on its cores.
        denoisers = [each.model.denoiser for each in self.served.values() if each.model.denoiser]
        torch.set_num_threads(1 if all(each.transformer.runtime for each in denoisers) else self.threads)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        for served in self.served.values() if self.warm else []:
            served.warm()

    def find(self, name: str | None) -> Served:
        if name is None:
            return next(iter(self.served.values()))
        if name not in self.served:
            raise InputError("unknown_model", f"model: {name!r} is not served; use {', '.join(self.served)}")
        return self.served[name]

    def models(self) -> ModelsReply:
        return {"models": [served.info() for served in self.served.values()], "limits": asdict(self.limits)}

    def ticket(self, request: Request) -> Ticket:
        return Ticket(self.find(request.model), self.limits, self.metrics, self.engine)

    async def sample(self, request: SampleRequest) -> SampleReply:
        return await sampling.sample(self.ticket(request), request)

    async def loglik(self, request: LoglikRequest) -> LoglikReply:
        return await scoring.loglik(self.ticket(request), request)
