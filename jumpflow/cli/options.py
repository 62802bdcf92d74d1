"""The arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jumpflow.embedded import EMBEDDED

Checkpoint = Annotated[
    Path, Argument(help=f"A .safetensors file, or an embedded model: {', '.join(EMBEDDED)}.")
]
Data = Annotated[Path, Argument(help="UTF-8 text, one sequence a line.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
