"""The HTTP side of a request: its body, its reply, its errors and its client leaving."""

import asyncio
import logging
import time
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jumpflow.models.errors import InputError
from jumpflow.schemas import explain
from jumpflow.service.checks import aside_if_large
from jumpflow.service.metrics import Metrics

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

STATUS = {"invalid_json": 400, "unknown_model": 404, "too_large": 413}  # any other code: 422
CLIENT_LEFT = 499  # nginx's number; only the metrics see it

log = logging.getLogger("jumpflow")


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def error_reply(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_reply({"error": {"code": code, "message": message}}, status, headers)


async def explain_failure(request: Request, error: Exception) -> Response:
    if isinstance(error, InputError):
        return error_reply(STATUS.get(error.code, 422), error.code, error.message)
    if isinstance(error, HTTPException):
        code = error.detail.lower().replace(" ", "_")
        return error_reply(error.status_code, code, f"{error.detail}; /docs lists the routes", error.headers)
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    log.error("A request failed.", exc_info=error)
    return error_reply(500, "internal", "the server failed on this request; its log has the cause")


async def read_body(request: Request, schema: type[Body], limit: int) -> Body:
    """JSON whatever the content type says, since `curl -d` calls it a form. No body means `{}`."""
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    if size <= limit:
        async for chunk in request.stream():
            body += chunk
            if (size := len(body)) > limit:
                break
    if size > limit:
        raise InputError("too_large", f"the body must be at most {limit} bytes")
    try:
        return await aside_if_large(
            size, lambda: schema.model_validate_json(body.removeprefix(BOM_UTF8) or b"{}")
        )
    except ValidationError as error:
        raise InputError(*explain(error)) from None


async def unless_client_leaves(request: Request, work: Awaitable[T]) -> T:
    """Once the body has been read, the only message left to receive is that the client has gone."""
    task, left = asyncio.current_task(), asyncio.ensure_future(request.receive())
    assert task
    waiting = True
    left.add_done_callback(lambda _: waiting and task.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        if left.done() and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        waiting = False
        left.cancel()


class Shortcut:
    """Hands a POST straight to its handler. FastAPI's routing would cost more than sampling a name does."""

    def __init__(
        self, app: ASGIApp, handlers: Mapping[str, Callable[[Request], Awaitable[Response]]]
    ) -> None:
        self.app, self.handlers = app, handlers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.handlers.get(scope["path"]) if scope.get("method") == "POST" else None
        respond = await handler(Request(scope, receive)) if handler else self.app
        await respond(scope, receive, send)


class Measured:
    """Counts and times requests. Plain ASGI, so that handlers still see their client leave."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: frozenset[str]) -> None:
        self.app, self.metrics, self.routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting_status)
        finally:
            route = scope["path"] if scope["path"] in self.routes else "other"  # a bounded set of series
            self.metrics.requests.labels(route, status).inc()
            self.metrics.request_seconds.labels(route).observe(time.perf_counter() - started)
