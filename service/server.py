"""`jumpflow serve`: the app on a socket."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path

import uvicorn

from jumpflow.models.devices import choose_device
from jumpflow.service.app import create_app
from jumpflow.service.catalog import load_models
from jumpflow.service.service import Service
from jumpflow.service.settings import Settings

KEEP_ALIVE_SECONDS = 620  # past nginx's 75 and Google's 600, so that a proxy always closes first


def configure(service: Service, host: str, port: int) -> uvicorn.Config:
    return uvicorn.Config(
        create_app(service),
        host,
        port,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )


def serve(paths: Sequence[Path], host: str, port: int, settings: Settings) -> None:
    device = choose_device(settings.device)
    service = Service(load_models(paths, device), device, settings)
    print(f"Serving {', '.join(service.served)} on {device}; /docs describes the routes.", file=sys.stderr)
    server = uvicorn.Server(configure(service, host, port))
    gc.freeze()  # torch's imports leave so many objects that a full collection stalls every request
    server.run()
