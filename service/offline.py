"""`jumpflow sample` and `jumpflow score`: the service's own answers, with no server and no limits."""

import asyncio
import math
import sys
from collections.abc import Awaitable, Callable
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from jumpflow.models import checkpoint
from jumpflow.models.devices import choose_device
from jumpflow.service.catalog import locate
from jumpflow.service.service import Service
from jumpflow.service.settings import Limits, Settings

T = TypeVar("T")

# Steps are multiplied by rows, and that has to fit in 64 bits.
UNLIMITED = Limits(**{field.name: sys.maxsize for field in fields(Limits)} | {"max_steps": 10**7})
PATIENT = Settings(queue_seconds=math.inf, timeout=math.inf, stuck_seconds=math.inf, limits=UNLIMITED)


def with_service(path: Path, device_name: str, work: Callable[[Service], Awaitable[T]]) -> T:
    device = choose_device(device_name)
    model = checkpoint.load(locate(path), device)

    async def run() -> T:
        async with Service([model], device, PATIENT, warm=False) as service:
            return await work(service)

    return asyncio.run(run())
