"""python -m benchmarks.one_minute: what a minute on the clock learns of known laws. Use an idle machine."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.figures import HEADER, Figure
from benchmarks.known_laws import check_digits, draws_from, flow_excess, forty_strings, sampling_distance
from benchmarks.results.workshop import Workshop


def figures(workshop: Workshop) -> Iterator[Figure]:
    data = workshop.write("strings", draws_from(law := forty_strings()))
    for source in "mask", "uniform":
        model, case = workshop.trained(source, data, 1, "--source", source), f"40 strings, {source} source"
        yield Figure(f"{case}: the flow's excess", [flow_excess(model, law)], " nats", at_most=0.1)
        yield Figure(f"{case}: samples' total variation", [sampling_distance(model, law)], "", at_most=0.1)
    for base in 5, 10:
        data = workshop.write(name := f"digits-{base}", draws_from(law := check_digits(base)))
        model = workshop.trained(name, data, 1, "--only", "flow", "--base", "factorized", "--layers", 1)
        what = f"check digits modulo {base}: the excess of one layer over a factorized base"
        yield Figure(what, [flow_excess(model, law)], " nats", at_most=0.3)


def main(minutes: Annotated[float, typer.Option(min=0.001, help="Of each of four trainings.")] = 1) -> None:
    """Print each figure beside its goal."""
    with tempfile.TemporaryDirectory() as folder:
        rows = [figure.row() for figure in figures(Workshop(Path(folder), minutes))]
    print(HEADER, *rows, sep="\n")


if __name__ == "__main__":
    typer.run(main)
