"""Reading a request's body, within bounds on its size, its time and the memory that all bodies take."""

import asyncio
from codecs import BOM_UTF8
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from jumpflow.models.errors import InputError
from jumpflow.schemas import explain
from jumpflow.service.checks import aside_if_large
from jumpflow.service.failures import TryLater
from jumpflow.service.settings import Settings

Body = TypeVar("Body", bound=BaseModel)

SMALL = 2**16  # bytes; a body of this size is always read
LARGEST_BODIES = 16  # larger ones share the memory that this many of the largest would take
MOST_FIELDS = 1000  # pydantic makes an error of each unknown one, and a million stall the process for seconds


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self.limit, self.seconds = settings.limits.max_body_bytes, settings.transfer_seconds
        self.sizes: dict[int, int] = {}  # of the large ones, by their request's identity

    async def read(self, request: Request, schema: type[Body]) -> Body:
        """JSON whatever the content type says, since `curl -d` calls it a form. No body means `{}`."""
        self._check(int(request.headers.get("content-length", 0)))
        body = bytearray()
        try:
            async with asyncio.timeout(self.seconds):
                async for chunk in request.stream():
                    body += chunk
                    self._check(len(body))
                    self._hold(request, len(body))
        except TimeoutError:
            raise InputError("slow_request", f"the body must come within {self.seconds:g} seconds") from None
        return await aside_if_large(len(body), lambda: parse(body, schema))

    def release(self, request: Request) -> None:
        self.sizes.pop(id(request), None)

    def _check(self, size: int) -> None:
        if size > self.limit:
            raise InputError("too_large", f"the body must be at most {self.limit} bytes")

    def _hold(self, request: Request, size: int) -> None:
        if size > SMALL:
            self.sizes[id(request)] = size
            if sum(self.sizes.values()) > LARGEST_BODIES * self.limit:
                raise TryLater("overloaded", "the server holds too many large bodies; try again in 1 s")


def count_fields(body: bytearray) -> int:
    """The colons that are in no string."""
    text = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    return int(np.count_nonzero((text == ord(":")) & ~np.logical_xor.accumulate(text == ord('"'))))


def parse(body: bytearray, schema: type[Body]) -> Body:
    if body.count(b":") > MOST_FIELDS and count_fields(body) > MOST_FIELDS:
        raise InputError("too_large", f"the body must have at most {MOST_FIELDS} fields")
    try:
        return schema.model_validate_json(body.removeprefix(BOM_UTF8) or b"{}")
    except ValidationError as error:
        raise InputError(*explain(error)) from None
