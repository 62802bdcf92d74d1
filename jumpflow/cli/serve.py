"""`jumpflow serve`"""

import math
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from jumpflow.cli.options import Device
from jumpflow.service.settings import Limits, Precision, Settings


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise BadParameter("give a number of seconds")
    return value


def seconds(meaning: str, least: float = 0.001) -> Any:
    return Option(min=least, callback=finite, help=meaning)


def checked_key(key: str | None) -> str | None:
    """typer takes an empty variable for an absent one. A secret that went missing must not open the door."""
    key = os.environ.get("JUMPFLOW_API_KEY") if key is None else key
    if key is not None and not re.fullmatch(r"\s*[!-~]+\s*", key):
        raise BadParameter("a key is ASCII, with no spaces, and not empty; for none, unset JUMPFLOW_API_KEY")
    return key and key.strip()


def checked_origins(given: list[str] | None) -> list[str]:
    """Browsers send an origin in one exact form, and any other would never match."""
    origins = [each.lower().removesuffix("/") for each in " ".join(given or []).replace(",", " ").split()]
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*]+", origin):
            raise BadParameter(f"{origin!r} is neither * nor an origin such as https://example.org:8443")
    return origins


def serve(
    paths: Annotated[
        list[Path] | None,
        Argument(
            envvar="JUMPFLOW_PATHS", help="Checkpoints, or folders of them. Absent: the embedded models."
        ),
    ] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    api_key: Annotated[
        str | None, Option(callback=checked_key, help="Require this bearer key. Prefer the variable.")
    ] = None,
    cors_origin: Annotated[
        list[str] | None, Option(callback=checked_origins, help="A site whose pages may call. Repeatable.")
    ] = None,
    log_requests: Annotated[bool, Option(help="Log a line for each request.")] = Settings.log_requests,
    device: Device = Settings.device,
    precision: Annotated[
        Precision, Option(help="Of the denoiser. auto: bfloat16 on a GPU, float32 on a CPU.")
    ] = Settings.precision,
    compile: Annotated[bool, Option(help="Run the denoiser under torch.compile.")] = Settings.compile,
    threads: Annotated[int | None, Option(min=1, max=1024, help="Absent: follow the CPU quota.")] = None,
    batching: Annotated[bool, Option(help="Let requests share a pass.")] = Settings.batching,
    batch_tokens: Annotated[
        int | None, Option(min=1, help="In one pass. Absent: by the model's cost.")
    ] = None,
    max_queue: Annotated[int, Option(min=1, help="Requests held at once.")] = Settings.max_queue,
    queue_seconds: Annotated[float | None, seconds("Of work held at once. Absent: at least 10.")] = None,
    timeout: Annotated[float, seconds("A request's deadline.")] = Settings.timeout,
    transfer_seconds: Annotated[
        float, seconds("For a client to send its request, or to read a reply.")
    ] = Settings.transfer_seconds,
    stuck_seconds: Annotated[float, seconds("A pass this long ends the process.")] = Settings.stuck_seconds,
    drain_seconds: Annotated[
        float, seconds("Go on taking requests for this long after SIGTERM.", 0)
    ] = Settings.drain_seconds,
    watch_seconds: Annotated[
        float, seconds("Between looks at the served files. 0: never look.", 0)
    ] = Settings.watch_seconds,
    max_samples: Annotated[int, Option(min=1)] = Limits.max_samples,
    max_steps: Annotated[int, Option(min=1, max=10**7)] = Limits.max_steps,
    max_sequences: Annotated[int, Option(min=1)] = Limits.max_sequences,
    max_tokens: Annotated[int, Option(min=1)] = Limits.max_tokens,
    max_body_bytes: Annotated[int, Option(min=1)] = Limits.max_body_bytes,
    max_draws: Annotated[int, Option(min=2)] = Limits.max_draws,
) -> None:
    """Serve /sample, /loglik and the page over HTTP."""
    settings = settings_of(locals())
    from jumpflow.service import server

    server.serve(paths or [], host, port, settings)


def settings_of(options: dict[str, Any]) -> Settings:
    given: dict[str, Any] = options | {"cors_origins": tuple(options["cors_origin"] or ())}
    given["limits"] = Limits(**{field.name: given[field.name] for field in fields(Limits)})
    return Settings(**{field.name: given[field.name] for field in fields(Settings)})
