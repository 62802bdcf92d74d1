"""`jumpflow eval`: a checkpoint's figures on a user's file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.training.evaluation import evaluate
from jumpflow.training.reading import Reading
from jumpflow.training.sample_quality import FEWEST, affordable_samples, diversity
from jumpflow.training.tables import read_lines
from jumpflow.training.texts import read_texts

SAMPLING_OPERATIONS = 1e12  # about ten seconds of two cores


def default_samples(model: Model) -> int:
    return max(FEWEST, affordable_samples(model, SAMPLING_OPERATIONS, [model.steps]))


def evaluate_file(
    model: Model,
    path: Path,
    train: Path | None,
    reading: Reading,
    draws: int,
    samples: int,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """What needs the training data, or the base trained alone, comes from the checkpoint's report."""
    if reading.label_column is not None and not model.labels:
        raise InputError("unknown_label", f"--label-column: model {model.name!r} has no labels")
    texts = read_texts(path, reading, say, model.labels)
    lines, known = list(texts), read_lines(train, reading, say) if train else None
    data, errors = model.tokenizer.encode(lines, model.max_length)
    if errors:
        index, error = next(iter(errors.items()))
        example = f"in {lines[index][:40]!r}, {error}"
        note = f"{len(errors):,} of the {len(lines):,} sequences cannot be scored; {example}"
        if len(errors) == len(lines):
            raise InputError(error.code, note)
        say(f"Left out: {note}.")
    if texts.values is not None:
        data = replace(data, labels=np.delete(texts.values, list(errors)).astype(np.int64))
    return {
        **evaluate(model, data, draws),
        "left_out": texts.rows - len(data),
        "layers_earn_bits": model.report.get("layers_earn_bits"),
        "steps": model.steps if model.denoiser else None,
        **diversity(model, samples, known),
        **({} if train else {"novelty": model.report.get("novelty")}),
    }
