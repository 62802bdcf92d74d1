"""What the routes share in taking a request in."""

import asyncio
import secrets
from collections.abc import Callable
from typing import TypeVar

from jumpflow.models.errors import InputError
from jumpflow.schemas import Request

T = TypeVar("T")

LARGE = 8192  # tokens or bytes: about a millisecond of Python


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


def given_or_random(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed
