"""A client's connection, with the bounds that uvicorn lacks: on slow senders, slow readers and headers."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_OVERHEAD = 2**16  # bytes in a row that are no part of a body


class Connection(HttpToolsProtocol):
    """One timer looks in on it now and then, so that a request itself pays for none."""

    def __init__(self, patience: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.patience, self.receiving = patience, False
        self.overhead = self.progress = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_in(None, 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.overhead += len(data)
        super().data_received(data)
        if self.overhead > MOST_OVERHEAD and not self.transport.is_closing():
            self.send_400_response(f"The headers must be at most {MOST_OVERHEAD} bytes.")

    def on_message_begin(self) -> None:
        self.receiving = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self.overhead = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self.receiving, self.overhead = False, 0
        self.progress += 1
        super().on_message_complete()

    def resume_writing(self) -> None:
        self.progress += 1
        super().resume_writing()

    def _look_in(self, before: object, waited: float) -> None:
        unsent = self.transport.get_write_buffer_size() > 0
        working = self.cycle is not None and not self.cycle.response_complete and not unsent
        state, tick = (self.progress, self.receiving, unsent, working), self.patience / 4
        waited = waited + tick if state == before and not working else 0
        self.timer = self.loop.call_later(tick, self._look_in, state, waited)
        if waited >= (self.patience if self.receiving or unsent else self.timeout_keep_alive):
            self.transport.abort()  # close() would wait for the client to read
