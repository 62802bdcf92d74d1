"""How well a model fits some sequences."""

import math
from functools import partial
from typing import Any

import numpy as np

from jumpflow.models.bound import Estimate
from jumpflow.models.flow import Flow
from jumpflow.models.model import Model, total_bits_per_token
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.training.denoising import denoising_loss
from jumpflow.training.fit import mean_bits


def logliks(model: Model, flow: Flow, data: Sequences) -> Floats:
    return model.logliks(data, model.token_logliks(flow, data))


def evaluate(model: Model, data: Sequences, draws: int) -> dict[str, Any]:
    """A figure is None where the checkpoint lacks its network."""
    flow, denoiser, bound, stderr = model.flow, model.denoiser, None, None
    if denoiser:
        estimate = Estimate(data, draws, seed=0).make(Sampler.of(denoiser), model.steps)
        bound = total_bits_per_token(
            estimate.means + model.lengths.log_prob(data.lengths, data.labels), data.lengths
        )
        stderr = float(np.linalg.norm(estimate.standard_errors) / math.log(2) / (data.lengths + 1).sum())
    return {
        "sequences": len(data),
        "tokens": len(data.tokens),
        "bits_per_token": flow and total_bits_per_token(logliks(model, flow, data), data.lengths),
        "bound_bits_per_token": bound,
        "bound_stderr": stderr,
        "denoiser_loss_bits": denoiser and mean_bits(partial(denoising_loss, denoiser), data),
    }
