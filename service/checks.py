"""What the routes share in taking a request in."""

import asyncio
import secrets
from collections.abc import Callable
from typing import TypeVar

from jumpflow.models.errors import InputError
from jumpflow.models.tokenizer import Tokenizer
from jumpflow.schemas import Request

T = TypeVar("T")

LARGE = 8192  # tokens or bytes: about a millisecond of Python


async def aside_if_large(size: int, work: Callable[[], T]) -> T:
    """Keep the event loop free for probes and small requests."""
    return await asyncio.to_thread(work) if size > LARGE else work()


def text_work(tokenizer: Tokenizer, size: int) -> int:
    """A size for `aside_if_large`. Other tokenizers are far slower than the one for characters."""
    return size if tokenizer.kind == "char" else 32 * size


def check_limit(field: str, value: int, limit: int, code: str = "invalid_request") -> None:
    if value > limit:
        raise InputError(code, f"{field}: must be at most {limit}")


def refuse(request: Request, reason: str, *names: str) -> None:
    """An option works or is refused: these must be at their defaults."""
    for name in names:
        if (
            name in request.model_fields_set
            and getattr(request, name) != type(request).model_fields[name].default
        ):
            raise InputError("invalid_request", f"{name}: {reason}")


def refuse_unused(request: Request, method: str, *names: str) -> None:
    refuse(request, f'does not apply to the method "{method}"', *names)


def given_or_random(seed: int | None) -> int:
    return secrets.randbits(32) if seed is None else seed
