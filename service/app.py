"""The routes."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from jumpflow.schemas import ErrorReply, LoglikReply, LoglikRequest, ModelsReply, SampleReply, SampleRequest
from jumpflow.service.http import (
    Body,
    Measured,
    Shortcut,
    error_reply,
    explain_failure,
    json_reply,
    read_body,
    unless_client_leaves,
)
from jumpflow.service.service import Service

ROUTES = frozenset(
    ["/sample", "/loglik", "/models", "/health", "/ready", "/metrics", "/docs", "/openapi.json"]
)


def documented(schema: type[BaseModel], reply: type, example: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI entry of a route that reads its own body."""
    content = {"application/json": {"schema": schema.model_json_schema(), "example": example}}
    return {
        "response_model": reply,
        "responses": {status: {"model": ErrorReply} for status in (400, 404, 413, 422, 429, 503)},
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
    }


def examples(service: Service) -> tuple[dict[str, Any], dict[str, Any]]:
    """Bodies for /sample and /loglik that work with the models being served."""
    models = [served.model for served in service.served.values()]
    sampling = next((model for model in models if model.denoiser), models[0])
    scoring = next((model for model in models if model.flow), models[0])
    text = "".join(scoring.tokenizer.vocabulary[: min(4, scoring.max_length)])
    return (
        {"model": sampling.name, "n": min(5, service.limits.max_samples), "seed": 7},
        {"model": scoring.name, "sequences": [text], "per_token": True},
    )


def create_app(service: Service) -> FastAPI:
    engine, settings = service.engine, service.settings

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service:
            yield

    app = FastAPI(title="jumpflow", version=version("jumpflow"), lifespan=lifespan, redoc_url=None)
    app.add_exception_handler(HTTPException, explain_failure)
    sample_example, loglik_example = examples(service)

    def refusal() -> Response | None:
        if engine.ready.is_set() and engine.healthy(settings.stuck_seconds):
            return None
        return error_reply(503, "not_ready", "the engine is warming up or has failed", {"Retry-After": "1"})

    async def answer(
        request: Request, schema: type[Body], work: Callable[[Body], Awaitable[Mapping[str, Any]]]
    ) -> Response:
        if refused := refusal():
            return refused
        try:
            body = await read_body(request, schema, service.limits.max_body_bytes)
            if len(engine.replies) >= settings.max_queue:
                wait = {"Retry-After": str(max(1, math.ceil(engine.seconds_until_room())))}
                return error_reply(429, "overloaded", f"the queue holds {settings.max_queue} requests", wait)
            return json_reply(await unless_client_leaves(request, work(body)))
        except Exception as error:
            return await explain_failure(request, error)

    @app.post("/sample", **documented(SampleRequest, SampleReply, sample_example))
    async def sample(request: Request) -> Response:
        """Generate sequences by discrete flow matching with Euler steps, or from the flow."""
        return await answer(request, SampleRequest, service.sample)

    @app.post("/loglik", **documented(LoglikRequest, LoglikReply, loglik_example))
    async def loglik(request: Request) -> Response:
        """The flow's exact log-likelihood, or the denoiser's bound. The two are different distributions."""
        return await answer(request, LoglikRequest, service.loglik)

    @app.get("/models", response_model=ModelsReply)
    async def models() -> Response:
        """The models served, the default first, and the limits on a request."""
        return json_reply(service.models())

    @app.get("/health", responses={503: {"model": ErrorReply}})
    async def health() -> Response:
        """Whether the process should live on."""
        if engine.healthy(settings.stuck_seconds):
            return json_reply({"status": "alive"})
        return error_reply(503, "unhealthy", "the engine is dead or stuck")

    @app.get("/ready", responses={503: {"model": ErrorReply}})
    async def ready() -> Response:
        """Whether it should be sent requests."""
        return refusal() or json_reply({"status": "ready"})

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    app.add_middleware(Shortcut, {"/sample": sample, "/loglik": loglik})
    app.add_middleware(Measured, service.metrics, ROUTES)
    return app
