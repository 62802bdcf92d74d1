"""A benchmark's results, as a table and as a plot."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    what: str
    values: Sequence[float]  # one for each round
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""
    digits: int = 3

    @property
    def median(self) -> float:
        return float(statistics.median(self.values))

    def row(self) -> str:
        spread = f"{short(min(self.values))}–{short(max(self.values))}" if len(self.values) > 1 else ""
        goal = ""
        if self.at_least is not None:
            goal = f"≥ {self.at_least:g}{self.unit}" + ", missed" * (self.median < self.at_least)
        if self.at_most is not None:
            goal = f"≤ {self.at_most:g}{self.unit}" + ", missed" * (self.median > self.at_most)
        median = short(self.median, self.digits) + self.unit
        return f"| {self.what} | {median} | {spread} | {goal} | {self.detail} |"


HEADER = "| What | Median | Range | Goal | Detail |\n|---|---|---|---|---|"


def short(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{digits}g}"


def milliseconds(seconds: Sequence[float]) -> str:
    return f"{short(1000 * statistics.median(seconds))} ms"


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    return [one / other for one, other in zip(above, below, strict=True)]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_resident_bytes(pid: int) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])


def plot(title: str, figures: Sequence[Figure], path: Path) -> None:
    """The gains that have a goal: a dot for the median, a line for the range and a tick for the goal."""
    from matplotlib.figure import Figure as Canvas

    gains = [figure for figure in figures if figure.unit == "x" and figure.at_least][::-1]
    if not gains:
        return
    canvas = Canvas(figsize=(9, 1.3 + 0.4 * len(gains)), layout="constrained")
    axes, rows = canvas.subplots(), range(len(gains))
    axes.hlines(
        rows, [min(each.values) for each in gains], [max(each.values) for each in gains], "#8fb4d9", lw=4
    )
    axes.plot([each.at_least or 1 for each in gains], rows, "|", color="#b3422f", markersize=14, label="goal")
    axes.plot([each.median for each in gains], rows, "o", color="#1f5a96", label="median, with its range")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(title=title, xscale="log", xlim=(1, None), ylim=(-0.6, len(gains) - 0.4), xlabel="times as good")
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.set_yticks(rows, [each.what for each in gains])
    axes.grid(axis="x", alpha=0.3)
    canvas.legend(loc="outside lower left", ncols=2, frameon=False)
    canvas.savefig(path, dpi=110)
