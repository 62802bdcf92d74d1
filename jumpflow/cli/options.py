"""The arguments that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jumpflow.embedded import EMBEDDED
from jumpflow.models.errors import InputError
from jumpflow.training.reading import Format

LOCAL = f"A .safetensors file, or an embedded model: {', '.join(EMBEDDED)}."
LOCAL_OR_SERVED = f"{LOCAL} With --url, a served model's name."

Checkpoint = Annotated[Path, Argument(help=LOCAL)]
Data = Annotated[
    Path,
    Argument(
        help="Text lines, CSV, TSV, JSON Lines, SMILES, FASTA or A2M, gzipped or not. -: standard input."
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Url = Annotated[str | None, Option(help="Ask the server at this address.")]
ApiKey = Annotated[str | None, Option(envvar="JUMPFLOW_API_KEY", help="The server's key.")]


def check_place(url: str | None, device: str) -> None:
    if url is not None and device != "auto":
        raise InputError("bad_option", "--device does not apply with --url: the server has its own")


def in_panel(panel: str, meaning: str, *flags: str, **limits: Any) -> Any:
    return Option(*flags, help=meaning, rich_help_panel=panel, **limits)


for_data = partial(in_panel, "Data")

DataFormat = Annotated[Format | None, for_data("Absent: by the file's suffix, or else text.")]
Encoding = Annotated[str, for_data("Such as cp1252 or utf-16.")]
Column = Annotated[str | None, for_data("The sequences' column. Absent: one named sequence, smiles or text.")]
LabelColumn = Annotated[str | None, for_data("The column of each sequence's label.")]
NoHeader = Annotated[bool, for_data("The table has no header; its columns are 1, 2, 3 …", "--no-header")]
