"""`jumpflow eval`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from jumpflow import output
from jumpflow.cli.options import Checkpoint, Column, Data, DataFormat, Device, Encoding, LabelColumn, NoHeader
from jumpflow.training.reading import Reading


def evaluate(
    checkpoint: Checkpoint,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    train: Annotated[Path | None, Option(help="The training data, to measure novelty against.")] = None,
    draws: Annotated[int, Option(min=2, max=10**4, help="For each sequence's bound.")] = 8,
    samples: Annotated[
        int | None, Option(min=1, max=10**6, help="Absent: by their cost, up to 2,000.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw quality against steps in this file.")] = None,
    device: Device = "auto",
    format: DataFormat = None,
    encoding: Encoding = "utf-8",
    column: Column = None,
    label_column: LabelColumn = None,
    no_header: NoHeader = False,
) -> None:
    """Measure how well a checkpoint fits a file."""
    from jumpflow.models.checkpoint import load
    from jumpflow.models.devices import choose_device, tune_process
    from jumpflow.plots import check_plottable, plot_quality
    from jumpflow.service.catalog import locate
    from jumpflow.training.file_evaluation import default_samples, evaluate_file
    from jumpflow.training.sample_quality import quality_by_steps

    tune_process()
    model = load(locate(checkpoint), choose_device(device))
    if plot:
        model.need_denoiser()
        check_plottable(plot)
    samples = samples or default_samples(model)
    reading = Reading(format, encoding, column, label_column, not no_header)
    figures = evaluate_file(model, data, train, reading, draws, samples, output.say)
    if plot:
        points = quality_by_steps(model, samples)
        plot_quality(model, points, figures["bits_per_token" if model.flow else "bound_bits_per_token"], plot)
        figures["quality_by_steps"] = [asdict(point) for point in points]
    print(json.dumps(figures) if as_json else "\n".join(output.figure_lines(figures)))
