"""The HTTP side of a request: its reply, its errors and its client leaving."""

import asyncio
import math
from collections.abc import Awaitable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from pydantic_core import to_json
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from jumpflow.models.errors import InputError
from jumpflow.service.failures import STATUS, TryLater, explain_failure
from jumpflow.service.logs import Trace
from jumpflow.service.stream import Stream

T = TypeVar("T")

TRACE = "jumpflow.trace"  # its key in the ASGI scope
CLIENT_LEFT = 499  # nginx's number; only the metrics and the log see it


def trace_of(request: Request) -> Trace:
    trace: Trace = request.scope[TRACE]
    return trace


def encode(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(content), status, headers, "application/json")


async def error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    headers = {"Retry-After": str(error.seconds)} if isinstance(error, TryLater) else None
    if isinstance(error, HTTPException):
        code, headers = error.detail.lower().replace(" ", "_"), dict(error.headers or {})
        error = InputError(code, f"{error.detail}; /docs lists the routes")
    reply = explain_failure(error, trace_of(request))
    return json_reply(reply, STATUS.get(reply["error"]["code"], 422), headers)


class StreamedReply(EventSourceResponse):
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        events = (ServerSentEvent(encode(data).decode(), event=name) async for name, data in stream.events())
        # By default the library cuts its streams at SIGTERM. Ours end by their deadlines.
        super().__init__(events, shutdown_grace_period=math.inf)
        del self.headers["connection"]  # that is the server's to say

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self.stream):
            await super().__call__(scope, receive, send)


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
