"""python -m benchmarks.soak [PART ...]"""

import resource
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import kills as trainer
from benchmarks.soak.churn import churn
from benchmarks.soak.figure import Figure, tally
from benchmarks.soak.fuzz import fuzz
from benchmarks.soak.overload import overload

Size = Annotated[int, typer.Option(min=1)]


class Part(StrEnum):
    OVERLOAD = "overload"
    CHURN = "churn"
    KILLS = "kills"
    FUZZ = "fuzz"


def kill_trainer(count: int) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        done = list(trainer.kills(Path(folder), count, minutes=0.1))
    left, safe = tally(each.left for each in done), sum(each.safe for each in done)
    return [
        Figure(
            "Kills of the trainer", f"{count}, of which {sum(each.landed for each in done)} hit their moment"
        ),
        Figure("The checkpoint afterwards", left),
        Figure("Absent or whole, and resumed to the end", safe, f"{count}", safe == count),
    ]


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="Absent: all of them.")] = None,
    seconds: Annotated[int, typer.Option(min=10, help="Of overload.")] = 600,
    reloads: Size = 50,
    disconnects: Size = 1000,
    kills: Size = 20,
    cases: Size = 10_000,
) -> None:
    """Print the soak's table, and fail if a goal is missed."""
    # Each request in the queue holds a socket, here and in the server.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    work = {
        Part.OVERLOAD: lambda: overload(seconds),
        Part.CHURN: lambda: churn(reloads, disconnects),
        Part.KILLS: lambda: kill_trainer(kills),
        Part.FUZZ: lambda: fuzz(cases),
    }
    print("| What | Measured | Goal |\n|---|---|---|", flush=True)
    figures = []
    for part in parts or Part:
        figures += (new := work[part]())
        print(*new, sep="\n", flush=True)
    raise typer.Exit(not all(figure.met for figure in figures))


typer.run(main)
