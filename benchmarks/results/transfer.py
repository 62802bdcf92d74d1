"""The figures of docs/pretrained.md: what `--from` gains."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from benchmarks.results.corpora import effort
from benchmarks.results.uses import labelled_rows, parts
from benchmarks.results.workshop import Workshop, printed
from jumpflow.training.tables import read_lines

DISTILBERT = "distilbert/distilbert-base-uncased"


def evaluated(checkpoint: Path, data: Path, draws: int) -> dict[str, Any]:
    figures: dict[str, Any] = json.loads(
        "".join(printed("eval", checkpoint, data, "--json", "--draws", draws, "--samples", 16))
    )
    return figures


def bound(what: str, figures: dict[str, Any]) -> Figure:
    detail = f"± {figures['bound_stderr']:.3f}, on {figures['sequences']:,} sequences"
    return Figure(f"{what}: the bound", [figures["bound_bits_per_token"]], " bits", detail=detail, digits=4)


def delaney(workshop: Workshop, data: Path, split: str) -> Iterator[Figure]:
    rows = labelled_rows(data, "smiles", "Compound ID")
    train, held = ([text for text, _ in part] for part in parts(rows, 0.15, split))
    letters = set("".join(train))  # so that both models can score the same molecules
    file = workshop.write(f"delaney-{split}", train)
    others = workshop.write(f"delaney-{split}-held", filter(letters.issuperset, held))
    for start, flags in ("afresh", ()), ("molecules", ("--from", "molecules")):
        model = workshop.trained(f"delaney-{split}-{start}", file, 3, "--max-length", 128, *flags)
        figures = evaluated(workshop.checkpoint(model.name), others, draws=64)
        yield Figure(f"{start}: exact", [figures["bits_per_token"]], " bits", detail=effort(model), digits=4)
        yield bound(start, figures)


def shakespeare(workshop: Workshop, data: Path, split: str) -> Iterator[Figure]:
    """The last twentieth of the lines is the test split, and the one before it validation."""
    lines = read_lines(data)
    size = len(lines) // 20
    cuts = {"train": lines[: -2 * size], "valid": lines[-2 * size : -size], "test": lines[-size:]}
    files = {name: workshop.write(f"shakespeare-{name}", part) for name, part in cuts.items()}
    for name, minutes in ("converted", 0), ("tuned", 10):
        flags = "--from", DISTILBERT, "--valid", files["valid"], "--max-length", 32
        workshop.trained(f"shakespeare-{name}", files["train"], minutes, *flags)
        yield bound(name, evaluated(workshop.checkpoint(f"shakespeare-{name}"), files[split], draws=2))
