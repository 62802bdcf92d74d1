"""python -m benchmarks.results TASK [DATA]"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.figures import HEADER
from benchmarks.results import corpora, synthetic
from benchmarks.results.workshop import Workshop
from jumpflow.models.devices import tune_process


def main(
    task: Literal["synthetic", "names", "words", "qm9", "ptb"],
    data: Annotated[
        Path | None,
        typer.Argument(exists=True, help="For names and qm9 a folder of splits; for words a list."),
    ] = None,
    split: Literal["valid", "test"] = "test",
    effort: Annotated[float, typer.Option(min=1e-4, help="Multiplies every training time.")] = 1,
    folder: Annotated[Path, typer.Option(help="Checkpoints that are here are used again.")] = Path(
        "checkpoints"
    ),
    plots: Annotated[Path, typer.Option(help="The folder to draw in.")] = Path("docs/plots"),
) -> None:
    """Train the models of one table of docs/results.md, and print it."""
    if (data is None) != (task in ("synthetic", "ptb")):
        raise typer.BadParameter("names, words and qm9 need DATA, and the others take none")
    for each in folder, plots:
        each.mkdir(parents=True, exist_ok=True)
    tune_process()
    workshop = Workshop(folder, effort)
    if task == "synthetic":
        rows = synthetic.table(workshop, plots)
    else:
        if data is None:
            figures = corpora.penn_treebank(workshop, split)
        elif task == "words":
            figures = corpora.words(workshop, data)
        else:
            figures = (corpora.names if task == "names" else corpora.qm9)(workshop, data, split)
        print(HEADER)
        rows = (figure.row() for figure in figures)
    for row in rows:
        print(row, flush=True)


typer.run(main)
