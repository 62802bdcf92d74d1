"""`jumpflow eval --plot`. matplotlib is the extra `plot`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.training.sample_quality import Point


def check_plottable(path: Path) -> None:
    if not find_spec("matplotlib"):
        raise InputError("bad_option", "--plot needs matplotlib; run: pip install matplotlib")
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir():
        raise InputError("bad_output", f"--plot must be a .png, .svg or .pdf file in a folder, unlike {path}")


def plot_quality(model: Model, points: Sequence[Point], of_data: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes, steps = figure.subplots(), [point.steps for point in points]
    bits, errors = [point.bits_per_token for point in points], [point.stderr for point in points]
    axes.errorbar(steps, bits, errors, marker="o", color="#1f5a96", label="samples, ± one standard error")
    axes.axhline(of_data, color="#b3422f", linestyle="--", label="the data")
    axes.axvline(model.steps, color="gray", linestyle=":", label="the default steps")
    axes.set(
        xscale="log",
        xlabel="Euler steps",
        ylabel=f"bits per token, by the {'flow' if model.flow else 'bound'}",
    )
    axes.set_title(model.name, parse_math=False)
    axes.set_xticks(steps, [str(each) for each in steps])
    axes.minorticks_off()
    axes.legend(frameon=False)
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise InputError("bad_output", f"cannot write --plot {path}: {error.strerror}") from error
