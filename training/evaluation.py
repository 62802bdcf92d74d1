"""How well a model fits some sequences."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from jumpflow.models.errors import InputError
from jumpflow.models.flow import Flow
from jumpflow.models.model import Model
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.training.corpus import read_lines
from jumpflow.training.denoising import denoising_loss
from jumpflow.training.fit import mean_bits


def logliks(model: Model, flow: Flow, data: Sequences) -> Floats:
    return model.logliks(data, flow.score(data))


def total_bits_per_token(logliks: Floats, data: Sequences) -> float:
    """Total bits over total (length + 1)."""
    return float(-logliks.sum() / math.log(2) / (data.lengths + 1).sum())


def evaluate(model: Model, data: Sequences) -> dict[str, Any]:
    """A figure is None where the checkpoint lacks its network."""
    flow, denoiser = model.flow, model.denoiser
    return {
        "sequences": len(data),
        "tokens": len(data.tokens),
        "bits_per_token": flow and total_bits_per_token(logliks(model, flow, data), data),
        "denoiser_loss_bits": denoiser and mean_bits(partial(denoising_loss, denoiser), data),
    }


def evaluate_file(model: Model, path: Path, say: Callable[[str], None]) -> dict[str, Any]:
    lines = read_lines(path)
    data, errors = model.tokenizer.encode(lines, model.max_length)
    if errors:
        index, error = next(iter(errors.items()))
        example = f"in {lines[index][:40]!r}, {error}"
        note = f"{len(errors):,} of the {len(lines):,} sequences cannot be scored; {example}"
        if len(errors) == len(lines):
            raise InputError(error.code, note)
        say(f"Left out: {note}.")
    return {**evaluate(model, data), "left_out": len(errors)}
