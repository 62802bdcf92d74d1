"""A column of labels: its names, or the bins that its numbers fall in."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Floats

MOST_LABELS = 500  # a likelihood without a label takes a pass for each
MOST_FRACTIONS = 20  # more distinct fractions than this are measurements, not classes
LONGEST_LABEL = 255  # as in a request
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
BINS = "for a column of numbers, give --bins"


def number_in(cell: str, decimal_comma: bool) -> float:
    """NaN where there is none."""
    text = cell.replace("−", "-").replace(",", "." if decimal_comma else ",")
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else math.nan


def measurement(cell: str, decimal_comma: bool) -> float:
    """A cell such as `NA` is a missing value. One such as `1,234` or `>10` would have to be guessed at."""
    if math.isnan(value := number_in(cell, decimal_comma)) and any(map(str.isdigit, cell)):
        message = f"--label-column holds {cell[:40]!r}, and bins need plain numbers such as -1234.5"
        raise InputError("bad_label", message)
    return value


def check_names(names: Sequence[str], decimal_comma: bool) -> None:
    numbers = [number for name in names if not math.isnan(number := number_in(name, decimal_comma))]
    most = MOST_FRACTIONS if sum(number % 1 != 0 for number in numbers) > MOST_FRACTIONS else MOST_LABELS
    if len(names) > most:
        advice = BINS if 2 * len(numbers) > len(names) else "merge the rare ones, or choose another column"
        raise InputError("bad_label", f"--label-column has more than {most} distinct values; {advice}")
    if len(longest := max(names, key=len, default="")) > LONGEST_LABEL:
        raise InputError("bad_label", f"the label {longest[:40]!r}… has over {LONGEST_LABEL} characters")


def lookalikes(labels: Sequence[str]) -> tuple[str, str] | None:
    """Two labels that may be one, typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
        if seen.setdefault(folded, label) != label:
            return seen[folded], label
    return None


def choose_edges(bins: str, values: Floats) -> list[float]:
    """`bins` is a count, or the edges themselves. A bin holds its lower edge."""
    if re.fullmatch(r"[0-9]{1,9}", bins) and 2 <= int(bins) <= MOST_LABELS:
        return even_edges(int(bins), values)
    edges = [number_in(part.strip(), False) for part in bins.removesuffix(",").split(",")]
    rising = all(low < high for low, high in pairwise([-math.inf, *edges]))
    if bins.isdigit() or not rising or len(edges) >= MOST_LABELS:
        message = f"--bins takes a count from 2 to {MOST_LABELS}, or rising edges such as 0.5 or -1,0,2.5"
        raise InputError("bad_option", message)
    counts = np.bincount(np.searchsorted(edges, values, side="right"), minlength=len(edges) + 1)
    if not counts.all():
        raise InputError("bad_option", f"--bins: no row falls in {bin_names(edges)[counts.argmin()]}")
    return edges


def even_edges(count: int, values: Floats) -> list[float]:
    """Quantiles, in as few digits as keep the bins about equal. Ties can leave fewer bins."""
    ordered = np.sort(values)
    exact = np.unique(ordered[len(ordered) * np.arange(1, count) // count])
    if exact[0] == ordered[0]:  # the lowest bin would be empty, so it gets the least value to itself
        exact = np.union1d(exact[1:], ordered[ordered.searchsorted(exact[0], side="right") :][:1])
    if not len(exact):
        raise InputError("bad_label", f"--bins: every number in --label-column is {ordered[0]:g}")
    sizes = np.diff(ordered.searchsorted(exact), prepend=0, append=len(ordered))
    for digits in range(2, 17):
        edges = [float(f"{edge:.{digits}g}") for edge in exact]
        rounded = np.diff(ordered.searchsorted(edges), prepend=0, append=len(ordered))
        if (abs(rounded - sizes) <= 0.05 * sizes).all():
            return edges
    return [float(edge) for edge in exact]


def bin_names(edges: Sequence[float]) -> tuple[str, ...]:
    """`min..-1.5`, `-1.5..2` and `2..max`. A checkpoint keeps nothing else of its bins."""
    ends = ["min", *(repr(edge + 0.0).removesuffix(".0") for edge in edges), "max"]
    return tuple(f"{low}..{high}" for low, high in pairwise(ends))


def label_finder(labels: Sequence[str], decimal_comma: bool) -> Callable[[str], int | None]:
    """From a cell to the index of its label. Where the labels are bins, a number finds its own."""
    indices = {label: index for index, label in enumerate(labels)}
    edges = [number_in(label.partition("..")[0], False) for label in labels[1:]]
    binned = bin_names(edges) == tuple(labels)

    def find(cell: str) -> int | None:
        if binned and not math.isnan(value := number_in(cell, decimal_comma)):
            return bisect_right(edges, value)
        return indices.get(cell)

    return find
