"""Clients for a jumpflow server, blocking and asynchronous. Neither imports torch."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator, Iterable
from contextlib import aclosing, closing, suppress
from typing import Generic, Self, TypeVar, Unpack, cast

import httpx
from httpx_sse import EventSource

from jumpflow import splitting
from jumpflow.calls import Attempt, Call, Caller, Event, Outcome, cut_short, known
from jumpflow.errors import ServiceError
from jumpflow.fields import LoglikFields, SampleFields
from jumpflow.schemas import LoglikReply, ModelsReply, SampleReply

__all__ = ["AsyncClient", "Client", "ServiceError"]

T = TypeVar("T")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)

CONNECT_SECONDS = 10


def checked(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    raise ServiceError(None, "invalid_url", "the URL must look like http://HOST:PORT or https://HOST")


def authorization(api_key: str | None) -> dict[str, str]:
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):  # httpx's own complaint would quote the key
        raise ServiceError(None, "invalid_key", "the API key must be printable ASCII")
    return {"Authorization": f"Bearer {key}"} if key else {}


class BaseClient(Generic[Http]):
    _kind: type[Http]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        retries: int = 5,
        max_wait: float = 60,
        timeout: float | None = 600,
    ) -> None:
        """A request is tried again up to `retries` times, unless told to wait over `max_wait` seconds.

        `timeout` is the seconds of silence after which the server is given up on.
        """
        patience = httpx.Timeout(timeout, connect=min(timeout or CONNECT_SECONDS, CONNECT_SECONDS))
        self._http: Http = self._kind(base_url=checked(url), headers=authorization(api_key), timeout=patience)
        self._caller = Caller(self._http, retries, max_wait)
        self._limits: dict[str, int] = {}

    def _models(self) -> Call[ModelsReply]:
        reply: ModelsReply = yield from self._caller.ask("models")
        self._limits = reply["limits"].copy()
        return reply

    def _sample(self, fields: SampleFields) -> Call[SampleReply]:
        return self._caller.ask("sample", fields)

    def _stream(self, fields: SampleFields) -> Call[httpx.Response]:
        return self._caller.send("sample", {**fields, "stream": True}, stream=True)

    def _loglik(self, sequences: Iterable[str], fields: LoglikFields) -> Call[LoglikReply]:
        if isinstance(sequences, str):
            raise TypeError("sequences must be a list of texts; put a single one in a list")
        if not self._limits:
            yield from self._models()
        return (yield from splitting.score(self._caller, list(sequences), fields, self._limits))


class Client(BaseClient[httpx.Client]):
    """Use it in `with`, or call `close`. Every failure is a `ServiceError`."""

    _kind = httpx.Client

    def models(self) -> ModelsReply:
        """The models served, the default first, and the limits on a request."""
        return self._run(self._models())

    def sample(self, **fields: Unpack[SampleFields]) -> SampleReply:
        return self._run(self._sample(fields))

    def loglik(self, sequences: Iterable[str], **fields: Unpack[LoglikFields]) -> LoglikReply:
        """A result for each sequence, in order, however many requests that takes."""
        return self._run(self._loglik(sequences, fields))

    def stream(self, **fields: Unpack[SampleFields]) -> Generator[Event, None, None]:
        """("step", drafts) as tokens appear, and last ("done", reply). Closing it stops the server's work."""
        with closing(self._run(self._stream(fields))) as response, suppress(httpx.RequestError):
            for event in filter(None, map(known, EventSource(response).iter_sse())):
                yield event
                if event[0] == "done":
                    return
        raise cut_short(response)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        try:
            attempt = next(call)
            while True:
                attempt = call.send(self._make(attempt))
        except StopIteration as end:
            return cast(T, end.value)

    def _make(self, attempt: Attempt) -> Outcome:
        time.sleep(attempt.after)
        try:
            response = self._http.send(attempt.request, stream=attempt.stream)
            if not response.is_success:
                response.read()
        except httpx.RequestError as error:
            return error
        return response


class AsyncClient(BaseClient[httpx.AsyncClient]):
    """`Client` for asyncio. Use it in `async with`, or await `aclose`."""

    _kind = httpx.AsyncClient

    async def models(self) -> ModelsReply:
        return await self._run(self._models())

    async def sample(self, **fields: Unpack[SampleFields]) -> SampleReply:
        return await self._run(self._sample(fields))

    async def loglik(self, sequences: Iterable[str], **fields: Unpack[LoglikFields]) -> LoglikReply:
        return await self._run(self._loglik(sequences, fields))

    async def stream(self, **fields: Unpack[SampleFields]) -> AsyncGenerator[Event, None]:
        response = await self._run(self._stream(fields))
        async with aclosing(response), aclosing(EventSource(response).aiter_sse()) as events:
            with suppress(httpx.RequestError):
                async for sent in events:
                    if event := known(sent):
                        yield event
                        if event[0] == "done":
                            return
        raise cut_short(response)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, call: Call[T]) -> T:
        try:
            attempt = next(call)
            while True:
                attempt = call.send(await self._make(attempt))
        except StopIteration as end:
            return cast(T, end.value)

    async def _make(self, attempt: Attempt) -> Outcome:
        await asyncio.sleep(attempt.after)
        try:
            response = await self._http.send(attempt.request, stream=attempt.stream)
            if not response.is_success:
                await response.aread()
        except httpx.RequestError as error:
            return error
        return response
