"""`jumpflow sample`"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from jumpflow import output
from jumpflow.cli.options import Checkpoint, Device
from jumpflow.embedded import EMBEDDED
from jumpflow.schemas import SampleRequest


def described(field: str, *flags: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = Option(*flags, help=SampleRequest.model_fields[field].description)
    return option


def sample(
    checkpoint: Checkpoint = Path("names"),
    n: Annotated[int, Option("-n", "--n", max=10**7, help="How many samples.")] = 1,
    steps: Annotated[int | None, described("steps")] = None,
    seed: Annotated[int | None, described("seed")] = None,
    length: Annotated[int | None, described("length")] = None,
    temperature: Annotated[float, described("temperature")] = 1.0,
    top_p: Annotated[float, described("top_p")] = 1.0,
    loglik: Annotated[bool, described("loglik", "--loglik")] = False,
    method: Annotated[Literal["dfm", "flow"], described("method")] = "dfm",
    corrector: Annotated[float, described("corrector")] = 0.0,
    order: Annotated[Literal["random", "confidence"], described("order")] = "random",
    model: Annotated[str | None, Option(help="An embedded model, in place of CHECKPOINT.")] = None,
    device: Device = "auto",
) -> None:
    """Print samples, one a line. With --loglik, a tab and the log-likelihood follow each."""
    request = SampleRequest(
        model=model,
        n=n,
        steps=steps,
        seed=seed,
        length=length,
        temperature=temperature,
        top_p=top_p,
        loglik=loglik,
        method=method,
        corrector=corrector,
        order=order,
    )
    from jumpflow.service.offline import with_service

    path = Path(model) if model in EMBEDDED and str(checkpoint) in EMBEDDED else checkpoint
    reply = with_service(path, device, lambda service: service.sample(request))
    if seed is None:
        output.say(f"Seed {reply['seed']}")
    for each in reply["samples"]:
        print(f"{each['text']}\t{each['loglik']}" if loglik else each["text"])
