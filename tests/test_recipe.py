"""What the trainer decides for the user."""

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.training.precision import Speeds
from jumpflow.training.sample_quality import Point, enough_steps


@pytest.mark.parametrize(
    ("bits", "steps"),
    [
        ([4.0, 3.0, 2.505, 2.5], 4),
        ([4.0, 2.5, 2.6, 2.5], 8),  # a curve that only crosses its limit has not settled
        ([2.0, 2.4, 2.5, 2.5], 4),  # samples that are likelier than the model's own are wrong as well
        ([2.5, 2.5, 2.5, 2.5], 1),
    ],
)
def test_the_default_steps_are_the_first_from_which_quality_stays(bits, steps):
    assert enough_steps([Point(2**power, each, 0.0) for power, each in enumerate(bits)]) == steps


@pytest.mark.parametrize(
    ("narrow_rate", "multiplications", "dtype"),
    [(2.0, 1e10, torch.bfloat16), (2.0, 1e8, torch.float32), (0.1, 1e10, torch.float32)],
)
def test_only_large_steps_on_a_processor_that_gains_use_bfloat16(narrow_rate, multiplications, dtype):
    assert Speeds({torch.float32: 1.0, torch.bfloat16: narrow_rate}).step_type(multiplications) == dtype


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_every_network_learns_in_mixed_precision(jumpflow, tmp_path, monkeypatch, source):
    monkeypatch.setattr(Speeds, "step_type", lambda *_: torch.bfloat16)
    data, out = tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("abcdef\n" * 500)
    assert not jumpflow(
        "train", data, "--out", out, "--minutes", 0.15, "--layers", 1, "--source", source
    ).status
    figures = checkpoint.load(out).report["validation"]
    assert max(figures["bits_per_token"], figures["denoiser_loss_bits"]) < np.log2(6) / 2
