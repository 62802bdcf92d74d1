"""How well a model fits some sequences."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jumpflow.models.bound import Estimate
from jumpflow.models.errors import InputError
from jumpflow.models.flow import Flow
from jumpflow.models.model import Model, total_bits_per_token
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.training.corpus import read_lines
from jumpflow.training.denoising import denoising_loss
from jumpflow.training.fit import mean_bits
from jumpflow.training.sample_quality import FEWEST, affordable_samples, diversity

SAMPLING_OPERATIONS = 1e12  # about ten seconds of two cores


def logliks(model: Model, flow: Flow, data: Sequences) -> Floats:
    return model.logliks(data, flow.score(data))


def evaluate(model: Model, data: Sequences, draws: int) -> dict[str, Any]:
    """A figure is None where the checkpoint lacks its network."""
    flow, denoiser, bound, stderr = model.flow, model.denoiser, None, None
    if denoiser:
        estimate = Estimate(data, draws, seed=0).make(Sampler.of(denoiser), model.steps)
        bound = total_bits_per_token(estimate.means + model.lengths.log_prob(data.lengths), data.lengths)
        stderr = float(np.linalg.norm(estimate.standard_errors) / math.log(2) / (data.lengths + 1).sum())
    return {
        "sequences": len(data),
        "tokens": len(data.tokens),
        "bits_per_token": flow and total_bits_per_token(logliks(model, flow, data), data.lengths),
        "bound_bits_per_token": bound,
        "bound_stderr": stderr,
        "denoiser_loss_bits": denoiser and mean_bits(partial(denoising_loss, denoiser), data),
    }


def default_samples(model: Model) -> int:
    return max(FEWEST, affordable_samples(model, SAMPLING_OPERATIONS, [model.steps]))


def evaluate_file(
    model: Model, path: Path, train: Path | None, draws: int, samples: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """What needs the training data, or the base trained alone, comes from the checkpoint's report."""
    lines, known = read_lines(path), read_lines(train) if train else None
    data, errors = model.tokenizer.encode(lines, model.max_length)
    if errors:
        index, error = next(iter(errors.items()))
        example = f"in {lines[index][:40]!r}, {error}"
        note = f"{len(errors):,} of the {len(lines):,} sequences cannot be scored; {example}"
        if len(errors) == len(lines):
            raise InputError(error.code, note)
        say(f"Left out: {note}.")
    return {
        **evaluate(model, data, draws),
        "left_out": len(errors),
        "layers_earn_bits": model.report.get("layers_earn_bits"),
        "steps": model.steps if model.denoiser else None,
        **diversity(model, samples, known),
        **({} if train else {"novelty": model.report.get("novelty")}),
    }
