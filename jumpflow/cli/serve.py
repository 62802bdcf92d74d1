"""`jumpflow serve`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jumpflow.cli.options import Device
from jumpflow.service.settings import Limits, Precision, Settings


def serve(
    paths: Annotated[
        list[Path] | None,
        Argument(
            envvar="JUMPFLOW_PATHS", help="Checkpoints, or folders of them. Absent: the embedded models."
        ),
    ] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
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
    stuck_seconds: Annotated[
        float, Option(min=0.001, help="A pass this long fails /health.")
    ] = Settings.stuck_seconds,
    max_samples: Annotated[int, Option(min=1)] = Limits.max_samples,
    max_steps: Annotated[int, Option(min=1, max=10**7)] = Limits.max_steps,
    max_sequences: Annotated[int, Option(min=1)] = Limits.max_sequences,
    max_tokens: Annotated[int, Option(min=1)] = Limits.max_tokens,
    max_body_bytes: Annotated[int, Option(min=1)] = Limits.max_body_bytes,
    max_draws: Annotated[int, Option(min=2)] = Limits.max_draws,
) -> None:
    """Serve /sample and /loglik over HTTP."""
    from jumpflow.service import server

    limits = Limits(max_samples, max_steps, max_sequences, max_tokens, max_body_bytes, max_draws)
    settings = Settings(
        device, precision, compile, threads, batching, batch_tokens, max_queue, stuck_seconds, limits
    )
    server.serve(paths or [], host, port, settings)
