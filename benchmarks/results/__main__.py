"""python -m benchmarks.results TASK [DATA]"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.figures import HEADER
from benchmarks.results import corpora, synthetic, transfer, uses
from benchmarks.results.workshop import Workshop
from jumpflow.models.devices import tune_process

SPLIT = {
    "names": corpora.names,
    "qm9": corpora.qm9,
    "places": uses.places,
    "splice": uses.splice,
    "protein": uses.protein,
    "odd": uses.odd,
    "delaney": transfer.delaney,
    "shakespeare": transfer.shakespeare,
}


def main(
    task: Literal[
        "synthetic",
        "names",
        "words",
        "qm9",
        "ptb",
        "places",
        "splice",
        "protein",
        "fragments",
        "odd",
        "delaney",
        "shakespeare",
    ],
    data: Annotated[
        Path | None,
        typer.Argument(exists=True, help="The file or folder that the task's page in docs/ names."),
    ] = None,
    split: Literal["valid", "test"] = "test",
    effort: Annotated[float, typer.Option(min=1e-4, help="Multiplies every training time.")] = 1,
    folder: Annotated[Path, typer.Option(help="Checkpoints that are here are used again.")] = Path(
        "checkpoints"
    ),
    plots: Annotated[Path, typer.Option(help="The folder to draw in.")] = Path("docs/plots"),
) -> None:
    """Train the models of one table of the docs, and print it."""
    if (data is None) != (task in ("synthetic", "ptb", "fragments")):
        raise typer.BadParameter("synthetic, ptb and fragments take no DATA, and the others need it")
    for each in folder, plots:
        each.mkdir(parents=True, exist_ok=True)
    tune_process()
    workshop = Workshop(folder, effort)
    if task == "synthetic":
        rows = synthetic.table(workshop, plots)
    else:
        if data is None:
            figures = corpora.penn_treebank(workshop, split) if task == "ptb" else uses.fragments()
        elif task == "words":
            figures = corpora.words(workshop, data)
        else:
            figures = SPLIT[task](workshop, data, split)
        print(HEADER)
        rows = (figure.row() for figure in figures)
    for row in rows:
        print(row, flush=True)


typer.run(main)
