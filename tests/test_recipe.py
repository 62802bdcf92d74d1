"""What the trainer decides for the user."""

import os
import re
import subprocess
import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.devices import has_bfloat16
from jumpflow.models.sequences import Sequences
from jumpflow.training import confusion
from jumpflow.training.corpus import read_corpus
from jumpflow.training.fit import batches
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.precision import Speeds
from jumpflow.training.sample_quality import Point, enough_steps
from jumpflow.training.state import Course
from jumpflow.training.trainer import with_affordable_validation
from tests.steady import minutes_for, steady_clock
from tests.support import command, random_flow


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
    steady_clock(monkeypatch)
    monkeypatch.setattr(Speeds, "step_type", lambda *_: torch.bfloat16)
    data, out = tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("abcdef\n" * 500)
    assert not jumpflow(
        "train", data, "--out", out, "--minutes", minutes_for(100), "--layers", 1, "--source", source
    ).status
    figures = checkpoint.load(out).report["validation"]
    assert max(figures["bits_per_token"], figures["denoiser_loss_bits"]) < np.log2(6) / 2


def test_a_deep_flow_validates_on_less_since_it_does_so_more_often(tmp_path):
    (data := tmp_path / "data.txt").write_text("\n".join(f"{each:0100}" for each in range(2000)))
    rng = np.random.default_rng(0)
    corpus = read_corpus(data, data, None, rng, print)
    plain, deep = (
        len(with_affordable_validation(corpus, 1e13, FlowChoices(layers=layers), None, rng).valid)
        for layers in (0, 4)
    )
    assert 4 * deep < plain < len(corpus.valid)


def test_a_factorized_base_knows_the_frequencies_however_short_the_time(jumpflow, tmp_path, monkeypatch):
    steady_clock(monkeypatch)
    law, data, out = np.array([0.85, 0.1, 0.05]), tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("\n".join(map("".join, np.random.default_rng(0).choice(list("abc"), (2000, 40), p=law))))
    flags = "--minutes", 1e-4, "--only", "flow", "--base", "factorized", "--layers", 0
    assert not jumpflow("train", data, "--out", out, *flags).status
    bits = checkpoint.load(out).report["validation"]["bits_per_token"]
    assert bits == pytest.approx(-law @ np.log2(law) * 40 / 41, abs=0.06)


@pytest.mark.parametrize(("steps", "warned"), [(4, ["denoiser", "flow"]), (30, ["flow"])])
def test_a_network_that_had_next_to_no_steps_is_named(jumpflow, tmp_path, monkeypatch, steps, warned):
    steady_clock(monkeypatch)
    monkeypatch.setattr("jumpflow.training.trainer.FEW_STEPS", 15)
    (data := tmp_path / "data.txt").write_text("ab\nba\nbb\n")
    flags = "--minutes", minutes_for(steps), "--denoiser-share", 0.8
    said = jumpflow("train", data, "--out", tmp_path / "m.safetensors", *flags).err
    assert re.findall(r"Warning: the time left the (\w+) only", said) == warned


@pytest.mark.parametrize(("seconds", "validations"), [(0, 1), (3, 1), (9, 4), (600, 10)])
def test_a_short_run_validates_seldom(seconds, validations):
    course, made = Course(seed=0, start=0, end=seconds), 0
    course.plan_validations(most=10, seconds_each=0.1)
    while course.done < 1:
        course.count(tokens=1, most_tokens=64, elapsed=0)
        if course.validation_due:
            course.validated_done, made = course.done, made + 1
    assert made == validations


def test_training_spends_no_time_on_importing_the_compiler(tmp_path):
    (data := tmp_path / "data.txt").write_text("ab\nba\nbb\n")
    training = command("train", data, "--out", tmp_path / "m.safetensors", "--minutes", 1e-4)
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(training, env=env, capture_output=True, text=True, check=True).stderr
    assert "torch.optim" in imports and "torch._dynamo" not in imports


def numbered_rows(count):
    return Sequences(np.arange(count), np.ones(count, np.int64))


@pytest.mark.parametrize("rows", [1, 255, 256, 1000])
def test_each_epoch_has_every_row_once(rows):
    drawn = (batch.tokens for batch in batches(numbered_rows(rows), 70, np.random.default_rng(0)))
    for epoch in np.concatenate(list(islice(drawn, 50)))[: 3 * rows].reshape(3, rows):
        assert sorted(epoch) == list(range(rows))


def test_batches_take_a_few_bytes_a_row():
    data = numbered_rows(1_000_000)
    assert data.starts[-1] == len(data) - 1  # now cached, as the data's own
    tracemalloc.start()
    next(batches(data, 10, np.random.default_rng(0)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * len(data)


def test_fingerprints_cover_the_validation_rows_that_time_leaves_unused(jumpflow, tmp_path):
    (data := tmp_path / "data.txt").write_text("\n".join(map(str, range(10**5, 10**5 + 30_000))))
    jumpflow("train", data, "--out", out := tmp_path / "m.safetensors", "--minutes", 1e-4, "--fingerprints")
    model = checkpoint.load(out)
    assert model.report["validation"]["sequences"] < 1500
    assert len(model.fingerprints) == 30_000


def test_confusion_is_the_cross_entropy_of_the_label_by_bayes_rule():
    flow, labels = random_flow(labels=3), np.array([2, 0, 1])
    batch = Sequences(np.array([0, 1, 2, 2, 1, 0]), np.array([1, 3, 2]), labels)
    nats = 0
    for row, own in enumerate(labels):
        chances = [
            np.exp(flow.score(replace(batch.take(np.array([row])), labels=np.array([each]))).sum())
            for each in range(3)
        ]
        nats -= np.log(chances[own] / sum(chances))
    found, _ = confusion.confusion(flow, 3, batch, np.random.default_rng(0))
    assert float(found) == pytest.approx(confusion.WEIGHT * nats, rel=1e-4)
