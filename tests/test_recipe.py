"""What the trainer decides for the user."""

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.devices import has_bfloat16
from jumpflow.training.corpus import read_corpus
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.precision import Speeds
from jumpflow.training.sample_quality import Point, enough_steps
from jumpflow.training.trainer import with_affordable_validation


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


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs a processor with bfloat16")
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


def test_a_deep_flow_validates_on_less_since_it_does_so_more_often(tmp_path):
    (data := tmp_path / "data.txt").write_text("\n".join(f"{each:0100}" for each in range(2000)))
    rng = np.random.default_rng(0)
    corpus = read_corpus(data, data, None, rng, print)
    plain, deep = (
        len(with_affordable_validation(corpus, 1e13, FlowChoices(layers=layers), rng).valid)
        for layers in (0, 4)
    )
    assert 4 * deep < plain < len(corpus.valid)


def test_a_factorized_base_knows_the_frequencies_however_short_the_time(jumpflow, tmp_path):
    law, data, out = np.array([0.85, 0.1, 0.05]), tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("\n".join(map("".join, np.random.default_rng(0).choice(list("abc"), (2000, 40), p=law))))
    flags = "--minutes", 1e-4, "--only", "flow", "--base", "factorized", "--layers", 0
    assert not jumpflow("train", data, "--out", out, *flags).status
    bits = checkpoint.load(out).report["validation"]["bits_per_token"]
    assert bits == pytest.approx(-law @ np.log2(law) * 40 / 41, abs=0.06)
