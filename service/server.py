"""`jumpflow serve`: the app on a socket, from the start of the process to its end."""

import gc
import logging
import math
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType

import uvicorn

from jumpflow.models.devices import choose_device
from jumpflow.service.app import create_app
from jumpflow.service.catalog import Catalog
from jumpflow.service.connection import Connection
from jumpflow.service.logs import JsonLines, logging_to_stderr
from jumpflow.service.service import Service
from jumpflow.service.settings import Settings

KEEP_ALIVE_SECONDS = 620  # past nginx's 75 and Google's 600, so that a proxy always closes first

log = logging.getLogger("jumpflow")


def configure(
    service: Service,
    host: str,
    port: int,
    catalog: Catalog | None = None,
    request_log: JsonLines | None = None,
) -> uvicorn.Config:
    settings = service.settings
    return uvicorn.Config(
        create_app(service, catalog, request_log),
        host,
        port,
        http=partial(Connection, settings.transfer_seconds),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=math.ceil(settings.longest_request),
    )


class Server(uvicorn.Server):
    """It stops some time after SIGTERM, and at once if the engine fails. Either way it answers first."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self.service, self.stop_at = service, math.inf

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.service.draining = True
        if sig == signal.SIGTERM:  # uvicorn would raise it again in the end, and so not exit with 0
            self.stop_at = min(self.stop_at, time.monotonic() + self.service.settings.drain_seconds)
        else:
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        self.should_exit |= self.service.engine.failed or time.monotonic() >= self.stop_at
        return await super().on_tick(counter)


@contextmanager
def loaded(paths: Sequence[Path], settings: Settings) -> Iterator[tuple[Service, Catalog, JsonLines | None]]:
    """This process as a replica: what `create_app` takes, and the log for as long as it lasts."""
    device, catalog = choose_device(settings.device), Catalog(paths)
    # torch's imports leave so many objects that a full collection stalls every request.
    gc.freeze()  # before the models are loaded, since what is frozen is never collected
    gc.set_threshold(20_000)  # the requests in flight would otherwise be scanned again and again
    with logging_to_stderr() as lines:
        service = Service(catalog.load_all(device), device, settings)
        revisions = {name: served.model.revision for name, served in service.served.items()}
        fields = {"models": revisions, "device": str(device), "key_required": settings.api_key is not None}
        log.info("Serving. / is the page, and /docs describes the routes.", extra={"fields": fields})
        yield service, catalog, lines if settings.log_requests else None


def serve(paths: Sequence[Path], host: str, port: int, settings: Settings) -> None:
    with loaded(paths, settings) as (service, catalog, request_log):
        Server(configure(service, host, port, catalog, request_log), service).run()
    if service.engine.failed:
        os._exit(1)  # an orderly exit may wait for ever on a stuck thread or a broken device
