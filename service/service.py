"""A request's way, without HTTP: validate, tokenize, plan, queue, step, detokenize, reply."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Self, TypeVar

import numpy as np
import torch

from jumpflow.models.bound import Estimate
from jumpflow.models.devices import tune_process
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.schemas import LoglikReply, LoglikRequest, ModelsReply, Request, SampleReply, SampleRequest
from jumpflow.service import replies
from jumpflow.service.engine import Engine
from jumpflow.service.metrics import Metrics
from jumpflow.service.served import Served
from jumpflow.service.settings import Settings

T = TypeVar("T")

LARGE = 8192  # tokens or bytes: about a millisecond of Python
DRAWS = 64


async def aside_if_large(size: int, work: Callable[[], T]) -> T:
    """Keep the event loop free for probes and small requests."""
    return await asyncio.to_thread(work) if size > LARGE else work()


def check_limit(field: str, value: int, limit: int, code: str = "invalid_request") -> None:
    if value > limit:
        raise InputError(code, f"{field}: must be at most {limit}")


def refuse_unused(request: Request, method: str, *names: str) -> None:
    """An option works or is refused."""
    for name in names:
        if getattr(request, name) != type(request).model_fields[name].default:
            raise InputError("invalid_request", f'{name}: does not apply to the method "{method}"')


def sampling_options(model: Model, request: SampleRequest) -> Options:
    by_confidence = request.order == "confidence"
    if request.loglik or request.method == "flow":
        model.need_flow()
    if request.method == "flow":
        refuse_unused(request, "flow", "steps", "corrector", "order")
    elif model.need_denoiser().source != "mask" and by_confidence:
        raise InputError(
            "invalid_request", f'order: "confidence" needs the mask source, unlike {model.name!r}'
        )
    steps = request.steps or model.steps
    return Options(steps, request.temperature, request.top_p, request.corrector, by_confidence)


def given_or_random(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed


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

    async def sample(self, request: SampleRequest) -> SampleReply:
        served = self.find(request.model)
        model = served.model
        options, by_euler = sampling_options(model, request), request.method == "dfm"
        check_limit("n", request.n, self.limits.max_samples)
        check_limit("steps", options.steps * by_euler, self.limits.max_steps)
        check_limit("length", request.length or 1, model.max_length)
        seed = given_or_random(request.seed)
        keys = sample_keys(seed, request.n)
        lengths = np.full(request.n, request.length) if request.length else model.lengths.draw(uniforms(keys))
        tokens = int(lengths.sum())
        check_limit("n times length", tokens, self.limits.max_tokens, "too_large")

        job, drawn = served.sample_job(request.method, keys, lengths, options)
        await self.engine.run(job)
        self.metrics.tokens.labels(model.name, job.lane.kind).inc(tokens)
        if by_euler:
            self.metrics.passes.labels(model.name).inc(drawn.passes)
            self.metrics.passes_skipped.labels(model.name).inc(request.n * options.steps - drawn.passes)
        if drawn.samples.tokens.max() >= len(model.tokenizer):
            raise FloatingPointError(f"model {model.name!r} gave logits that are not finite")
        terms = await self._score(served, drawn.samples) if request.loglik else None
        return {
            "model": model.name,
            "revision": model.revision,
            "seed": seed,
            "steps": options.steps if by_euler else None,
            "samples": await aside_if_large(tokens, lambda: replies.samples(model, drawn.samples, terms)),
            "usage": {"tokens": tokens, "passes": drawn.passes},
        }

    async def loglik(self, request: LoglikRequest) -> LoglikReply:
        served, texts = self.find(request.model), request.sequences
        model = served.model
        if request.method == "elbo":
            model.need_denoiser()
            refuse_unused(request, "elbo", "per_token")
        else:
            model.need_flow()
            refuse_unused(request, "flow", "draws", "seed")
        check_limit("sequences (their number)", len(texts), self.limits.max_sequences, "too_large")
        size = sum(map(len, texts))
        check_limit("sequences (their total length)", size, self.limits.max_tokens, "too_large")
        data, errors = await aside_if_large(size, lambda: model.tokenizer.encode(texts, model.max_length))
        if request.method == "elbo":
            return await self._bound(served, request, data, errors)
        terms = await self._score(served, data)
        results = await aside_if_large(
            size, lambda: replies.scores(model, data, terms, errors, request.per_token)
        )
        return {"model": model.name, "revision": model.revision, "exact": True, "results": results}

    async def _bound(
        self, served: Served, request: LoglikRequest, data: Sequences, errors: dict[int, InputError]
    ) -> LoglikReply:
        model, draws, seed = served.model, request.draws or DRAWS, given_or_random(request.seed)
        check_limit("draws", draws, self.limits.max_draws)
        check_limit(
            "draws times the total length", draws * len(data.tokens), self.limits.max_tokens, "too_large"
        )
        estimate = Estimate(data, draws, seed)
        await self.engine.run(served.bound_job(estimate))
        self.metrics.tokens.labels(model.name, "elbo").inc(len(data.tokens))
        return {
            "model": model.name,
            "revision": model.revision,
            "exact": False,
            "seed": seed,
            "draws": draws,
            "steps": model.steps if served.sampler.source == "uniform" else None,
            "results": await aside_if_large(
                len(data.tokens), lambda: replies.bounds(model, estimate, errors)
            ),
        }

    async def _score(self, served: Served, data: Sequences) -> Floats:
        job, terms = served.score_job(data)
        await self.engine.run(job)
        self.metrics.tokens.labels(served.model.name, "loglik").inc(len(terms))
        return terms
