"""What the commands write."""

import re
import sys
from collections.abc import Mapping
from typing import Any

SIGNED_NUMBER = re.compile(r"[+-][.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?%?")


def say(line: str) -> None:
    """Progress and remarks go to standard error, so that standard output holds results alone."""
    print(line, file=sys.stderr)


def as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@＝＋－＠"))
    return f"'{cell}" if formula and not SIGNED_NUMBER.fullmatch(cell) else cell


def figure_lines(figures: Mapping[str, Any]) -> list[str]:
    return [
        f"{name.replace('_', ' ')}: {value:,.{4 if isinstance(value, float) else 0}f}"
        for name, value in figures.items()
        if isinstance(value, int | float)
    ]


def summary(report: Mapping[str, Any], steps: int) -> str:
    """The end of training."""
    lines = ["Validation:", *(f"  {line}" for line in figure_lines(report["validation"]))]
    if "layers" in report:
        lines.append(
            f"  flow layers: {report['layers']}, earning {report['layers_earn_bits']:.4f} bits per token"
        )
    if "quality_by_steps" in report:
        lines.append(f"Samples stop improving at {steps} steps, which is now the default.")
    if "samples" in report:
        shares = f"{report['uniqueness']:.0%} are distinct, and {report['novelty']:.0%} of those are new"
        lines.append(f"Of {report['samples']:,} samples, {shares}.")
    if "seconds" in report:
        lines.append(
            f"{'Interrupted after' if report['interrupted'] else 'Trained for'} {report['seconds']:.0f} s at "
            f"{report['tokens_per_second']:,.0f} tokens a second, "
            f"{report['share_of_matmul_rate']:.0%} of this machine's matrix-multiply rate."
        )
    return "\n".join(lines)
