"""The service on Ray Serve: `serve run jumpflow.ray:build`. See docs/scaling.md.

The app owns a thread and cannot be pickled, so each replica makes its own. Only the replicas import torch.
"""

import asyncio
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer
from prometheus_client import Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp

from jumpflow.cli.serve import serve as serve_command
from jumpflow.cli.serve import settings_of
from jumpflow.models.errors import InputError
from jumpflow.service.settings import Settings

try:
    import ray
    from ray import serve
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('jumpflow.ray needs the extra: pip install ".[ray]"', name="ray") from error

__all__ = ["build"]

RAYS_OWN = {"host": "http_options", "port": "http_options", "drain_seconds": "graceful_shutdown_wait_loop_s"}
SCRAPE_SECONDS = 3  # a replica that takes longer is left out, as one that is down would be


def build(args: Mapping[str, Any]) -> serve.Application:
    """`args` are the options of `jumpflow serve`, named as in `max_queue`, and its `paths`."""
    paths, settings = parse(args)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="jumpflow",
        ray_actor_options={"num_cpus": settings.threads or 1, "num_gpus": int(settings.device == "cuda")},
        # Ray's default of 5 would keep batches small, and hold back what the service should refuse at once.
        max_ongoing_requests=2 * settings.max_queue,
        health_check_period_s=1,
        graceful_shutdown_timeout_s=settings.longest_request,
        logging_config={"enable_access_log": False},
    )
    application: serve.Application = deployment.bind(paths, settings)
    return application


def parse(args: Mapping[str, Any]) -> tuple[list[Path], Settings]:
    """By the command line's own parser, so that the two agree on every name, range and variable."""
    app, given = typer.Typer(add_completion=False), dict(args)
    app.command()(serve_command)
    command = typer.main.get_command(app)
    names = {each.name for each in command.params}
    for name, value in args.items():
        if name in RAYS_OWN:
            raise InputError("bad_option", f"{name}: under Ray, set {RAYS_OWN[name]} in its config instead")
        if name not in names:
            raise InputError("bad_option", f"{name}: no such option; see jumpflow serve --help")
        if value is None:  # a secret that went missing must not open the door
            raise InputError("bad_option", f"{name}: give it a value, or leave it out")
        if name in ("paths", "cors_origin") and isinstance(value, str):
            given[name] = value.split(os.pathsep if name == "paths" else ",")
    try:
        options = command.make_context("serve", [], default_map=given, auto_envvar_prefix="JUMPFLOW").params
    except typer.BadParameter as error:
        raise InputError("bad_option", error.format_message()) from None
    if options["device"] not in ("auto", "cpu", "cuda"):
        raise InputError("bad_option", "device: use auto, cpu or cuda; Ray chooses each replica's GPU")
    return [Path(path) for path in options["paths"] or []], settings_of(options)


class Replica:
    def __init__(self, paths: list[Path], settings: Settings) -> None:
        from jumpflow.service.server import loaded

        if settings.device == "auto":  # a GPU that Ray did not give it may be another replica's
            settings = replace(settings, device="cuda" if ray.get_gpu_ids() else "cpu")
        self.stack = ExitStack()
        self.service, self.catalog, self.request_log = self.stack.enter_context(loaded(paths, settings))

    def __serve_build_asgi_app__(self) -> ASGIApp:
        from jumpflow.service.app import create_app

        return create_app(self.service, self.catalog, self.request_log, every_replicas_metrics)

    async def check_health(self) -> None:
        """Ray sends no request before the first check has passed, and replaces a replica that fails three."""
        while not (self.service.ready or self.service.engine.failed):
            await asyncio.sleep(0.05)
        self.service.check_alive()

    def __del__(self) -> None:
        if hasattr(self, "stack"):
            self.stack.close()


async def every_replicas_metrics() -> Collector:
    """A scrape reaches any one replica, so that one asks them all."""
    from jumpflow.service.metrics import SideBySide

    # Serve names a replica's actor APPLICATION#DEPLOYMENT#ID, after a prefix.
    family = str(ray.get_runtime_context().get_actor_name()).rpartition("#")[0] + "#"
    names = [
        name
        for name in map(str, await asyncio.to_thread(ray.util.list_named_actors))
        if name.startswith(family)
    ]
    answers = await asyncio.gather(*map(metrics_of, names))
    return SideBySide({name.removeprefix(family): each for name, each in zip(names, answers, strict=True)})


async def metrics_of(name: str) -> list[Metric]:
    """Empty if that replica is still starting, has just ended or does not answer."""
    with suppress(ValueError, TimeoutError, ray.exceptions.RayError):
        actor = await asyncio.to_thread(ray.get_actor, name)
        return await asyncio.wait_for(actor.__ray_call__.remote(own_metrics), SCRAPE_SECONDS)
    return []


def own_metrics(_actor: object) -> list[Metric]:
    replica: Any = serve.get_replica_context().servable_object
    return list(replica.service.metrics.registry.collect()) if hasattr(replica, "service") else []
