"""What every request passes through. Plain ASGI, so that handlers still see their client leave."""

import asyncio
import hmac
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jumpflow.models.errors import InputError
from jumpflow.service.http import CLIENT_LEFT, TRACE, error_reply
from jumpflow.service.logs import JsonLines, Trace
from jumpflow.service.service import Service

OPEN_ROUTES = frozenset(["/health", "/ready", "/metrics", "/", "/page"])
ROUTES = OPEN_ROUTES | {"/sample", "/loglik", "/models", "/docs", "/openapi.json"}
REQUEST_ID = re.compile(rb"[\w.:=-]{1,128}")
LAST_EVENTS = b"event: done", b"event: error"  # a client may hang up once it has one


def route_of(scope: Scope) -> str:
    """One of a few names, and so fit for a metric's label and for the log."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path if path in ROUTES else "/page" if path.startswith("/page/") else "other"


def header(scope: Scope, wanted: bytes) -> bytes:
    return next((value for name, value in scope["headers"] if name == wanted), b"")


@dataclass
class Shortcut:
    """Hands a POST straight to its handler. FastAPI's routing would cost more than sampling a name does."""

    app: ASGIApp
    handlers: Mapping[str, Callable[[Request], Awaitable[Response]]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.handlers.get(scope["path"]) if scope.get("method") == "POST" else None
        respond = await handler(Request(scope, receive)) if handler else self.app
        await respond(scope, receive, send)


class Guarded:
    """Asks for the key on all but the open routes."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app, self.key = app, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or route_of(scope) in OPEN_ROUTES:
            return await self.app(scope, receive, send)
        scheme, _, key = header(scope, b"authorization").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(key.strip(), self.key):
            return await self.app(scope, receive, send)
        refusal = InputError("unauthorized", "send this server's key in the header Authorization: Bearer KEY")
        reply = await error_reply(Request(scope), refusal)
        reply.headers["WWW-Authenticate"] = "Bearer"
        await reply(scope, receive, send)


@dataclass
class Observed:
    """Names, counts, times and logs each request."""

    app: ASGIApp
    service: Service
    log: JsonLines | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status, given = time.perf_counter(), 500, header(scope, b"x-request-id")
        trace = scope[TRACE] = Trace(given.decode()) if REQUEST_ID.fullmatch(given) else Trace()
        route, whole = route_of(scope), False

        async def noting(message: Message) -> None:
            nonlocal status, whole
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", trace.id.encode())]
                if self.service.draining or status == 408:  # so that no request meets the closing connection
                    message["headers"].append((b"connection", b"close"))
            else:
                whole |= not message.get("more_body") or message["body"].startswith(LAST_EVENTS)
            await send(message)

        try:
            await self.app(scope, receive, noting)
        except asyncio.CancelledError:  # how Ray says that the client left, unless `receive` raises first
            status = status if whole else CLIENT_LEFT
            raise
        finally:
            if status == 200 and not whole:
                status = CLIENT_LEFT
            self._record(scope["method"], route, status, time.perf_counter() - started, trace)

    def _record(self, method: str, route: str, status: int, seconds: float, trace: Trace) -> None:
        metrics = self.service.metrics
        metrics.requests.labels(route, status).inc()
        metrics.request_seconds.labels(route).observe(seconds)
        if trace.code:
            metrics.refusals.labels(trace.code).inc()
        if self.log and (route not in OPEN_ROUTES or trace.code):
            fields: dict[str, Any] = {
                "request_id": trace.id,
                "method": method,
                "route": route,
                "status": status,
                "code": trace.code,
                "model": trace.model,
                "revision": trace.revision,
                "queue_ms": round(1000 * trace.queue_seconds, 2),
                "compute_ms": round(1000 * trace.compute_seconds, 2),
                "total_ms": round(1000 * seconds, 2),
            }
            self.log.add("info", "request", fields)
