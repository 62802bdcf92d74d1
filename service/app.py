"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from jumpflow.models.errors import InputError
from jumpflow.schemas import LoglikReply, LoglikRequest, ModelsReply, SampleReply, SampleRequest
from jumpflow.service import openapi, static
from jumpflow.service.bodies import Bodies, Body
from jumpflow.service.catalog import Catalog
from jumpflow.service.failures import TryLater
from jumpflow.service.http import StreamedReply, error_reply, json_reply, trace_of, unless_client_leaves
from jumpflow.service.logs import JsonLines, Trace
from jumpflow.service.middleware import Guarded, Observed, Shortcut
from jumpflow.service.service import Service
from jumpflow.service.watcher import Watcher


def create_app(
    service: Service,
    catalog: Catalog | None = None,
    request_log: JsonLines | None = None,
    gather: Callable[[], Awaitable[Collector]] | None = None,
) -> FastAPI:
    """With the catalog that the models came from, it follows their files.

    `gather` gives /metrics something other than this service's own.
    """
    settings, bodies = service.settings, Bodies(service.settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service:
            watching = catalog and asyncio.create_task(Watcher(service, catalog).run())
            yield
            if watching:
                watching.cancel()

    app = FastAPI(title="jumpflow", version=version("jumpflow"), lifespan=lifespan, redoc_url=None)
    app.openapi = lambda: openapi.document(app, service)  # type: ignore[method-assign]
    app.add_exception_handler(HTTPException, error_reply)
    app.add_exception_handler(InputError, error_reply)
    app.include_router(static.router)

    async def answer(
        request: Request, schema: type[Body], work: Callable[[Body, Trace], Awaitable[Response]]
    ) -> Response:
        try:
            service.check_warm()
            service.admission.check_places()
            body = await bodies.read(request, schema)
            return await unless_client_leaves(request, work(body, trace_of(request)))
        except Exception as error:
            return await error_reply(request, error)
        finally:
            bodies.release(request)

    async def samples(body: SampleRequest, trace: Trace) -> Response:
        if body.stream:
            return StreamedReply(await service.open_stream(body, trace))
        return json_reply(await service.sample(body, trace))

    async def scores(body: LoglikRequest, trace: Trace) -> Response:
        return json_reply(await service.loglik(body, trace))

    @app.post("/sample", response_model=SampleReply)
    async def sample(request: Request) -> Response:
        """Generate sequences by discrete flow matching with Euler steps, or from the flow."""
        return await answer(request, SampleRequest, samples)

    @app.post("/loglik", response_model=LoglikReply)
    async def loglik(request: Request) -> Response:
        """The flow's exact log-likelihood, or the denoiser's bound. The two are different distributions."""
        return await answer(request, LoglikRequest, scores)

    @app.get("/models", response_model=ModelsReply)
    async def models() -> Response:
        """The models served, the default first, and the limits on a request."""
        return json_reply(service.models())

    @app.get("/health", response_model=dict[str, str])
    async def health() -> Response:
        """Whether the process should live on."""
        service.check_alive()
        return json_reply({"status": "alive"})

    @app.get("/ready", response_model=dict[str, str])
    async def ready() -> Response:
        """Whether it should be sent requests."""
        service.check_warm()
        if service.draining:
            raise TryLater("not_ready", "the server is stopping")
        return json_reply({"status": "ready"})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        collector = await gather() if gather else service.metrics.registry
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    # From the inside out. A browser's preflight carries no key, and its script should see a 401.
    app.add_middleware(Shortcut, {"/sample": sample, "/loglik": loglik})
    if settings.api_key is not None:
        app.add_middleware(Guarded, settings.api_key)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "X-Request-Id"],
            expose_headers=["Retry-After", "X-Request-Id"],
        )
    app.add_middleware(Observed, service, request_log)
    return app
