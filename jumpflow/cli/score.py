"""`jumpflow score`"""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from jumpflow import output
from jumpflow.cli.options import (
    LOCAL_OR_SERVED,
    ApiKey,
    Column,
    Data,
    DataFormat,
    Device,
    Encoding,
    LabelColumn,
    NoHeader,
    Url,
    check_place,
    for_data,
)
from jumpflow.models.errors import InputError
from jumpflow.schemas import LoglikReply, LoglikRequest
from jumpflow.training.reading import Reading

if TYPE_CHECKING:
    from jumpflow.cli.scoresheet import Scoresheet
    from jumpflow.service.service import Service


def score(
    checkpoint: Annotated[Path, Argument(help=LOCAL_OR_SERVED)],
    data: Data,
    label: Annotated[str | None, Option(help="Score every sequence under this label.")] = None,
    each_label: Annotated[
        bool, Option("--each-label", help="Add a log-likelihood for each label, and the likeliest label.")
    ] = False,
    method: Annotated[
        Literal["flow", "elbo"], Option(help="flow: exact. elbo: the denoiser's lower bound.")
    ] = "flow",
    draws: Annotated[int | None, Option(max=10**4, help="For elbo. Absent: 64.")] = None,
    seed: Annotated[int | None, Option(help="For elbo. Absent: chosen and reported.")] = None,
    device: Device = "auto",
    url: Url = None,
    api_key: ApiKey = None,
    format: DataFormat = None,
    encoding: Encoding = "utf-8",
    column: Column = None,
    label_column: LabelColumn = None,
    no_header: NoHeader = False,
    alignment: Annotated[
        Path | None, for_data("An A2M file. DATA holds whole variants of its first sequence.")
    ] = None,
) -> None:
    """Print the file as CSV, with each sequence's log-likelihood."""
    from jumpflow.cli.scoresheet import Scoresheet
    from jumpflow.training.alignment import Alignment
    from jumpflow.training.tables import open_table

    if label is not None and label_column is not None:
        raise InputError("bad_option", "give --label or --label-column, not both")
    check_place(url, device)
    if method == "elbo" and seed is None:
        output.say(f"Seed {(seed := secrets.randbits(32))}")
    given = {"label": label, "method": method, "draws": draws, "seed": seed}
    request = LoglikRequest.model_validate(
        {k: v for k, v in given.items() if v is not None} | {"sequences": []}
    )
    columns = Alignment.read(alignment, encoding) if alignment else None
    with open_table(
        data, Reading(format, encoding, column, label_column, not no_header), output.say
    ) as table:
        sheet = partial(Scoresheet, table, request=request, each_label=each_label, alignment=columns)
        if url is None:
            from_checkpoint(sheet, checkpoint, device)
        else:
            asyncio.run(from_server(sheet, str(checkpoint), url, api_key))


def from_checkpoint(sheet: Callable[..., "Scoresheet"], path: Path, device: str) -> None:
    from jumpflow.service.offline import with_service

    async def write(service: "Service") -> None:
        await sheet(service.models()["models"][0], service.loglik).write()

    with_service(path, device, write)


async def from_server(sheet: Callable[..., "Scoresheet"], name: str, url: str, api_key: str | None) -> None:
    from jumpflow.client import AsyncClient

    async with AsyncClient(url, api_key) as client:

        async def ask(request: LoglikRequest) -> LoglikReply:
            return await client.loglik(**request.model_dump(exclude_defaults=True), model=name)

        served = {model["name"]: model for model in (await client.models())["models"]}
        if name not in served:
            raise InputError("unknown_model", f"{name!r} is not served; use {', '.join(served)}")
        await sheet(served[name], ask).write()
