"""Training that is killed or interrupted, and `--resume`."""

import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.training import side_file, trainer
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.precision import Speeds
from jumpflow.training.reading import Reading
from jumpflow.training.request import Request
from tests.steady import minutes_for, steady_clock
from tests.support import CPU

STEPS = 30


class Killed(BaseException):
    pass


def request_in(folder):
    """Labels, n-grams, noise from both generators, every phase, and several epochs."""
    rows = [f"{number * 7},{'odd' if number % 2 else 'even'}" for number in range(300)]
    (data := folder / "data.csv").write_text("\n".join(["number,parity", *rows]))
    options = {"flow": FlowChoices(layers=1, gumbel=True), "reading": Reading(label_column="parity")}
    return Request(data, folder / "m.safetensors", minutes=minutes_for(STEPS), **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A run that nothing disturbs, and its side file as a kill just after each step would leave it."""
    request, sides = request_in(tmp_path_factory.mktemp("whole")), []
    side = side_file.SideFile(request.out).path
    with pytest.MonkeyPatch.context() as monkeypatch:
        work = steady_clock(monkeypatch)
        work.after_step = lambda: sides.append(side.exists() and side.read_bytes())
        trainer.train(request, CPU)
    return SimpleNamespace(checkpoint=request.out, sides=sides)


@pytest.fixture
def work(monkeypatch):
    return steady_clock(monkeypatch)


@pytest.fixture
def killed(whole, tmp_path, work):
    """The request that resumes a run killed half way."""
    (tmp_path / "m.safetensors.resume").write_bytes(whole.sides[STEPS // 2])
    return replace(request_in(tmp_path), resume=True)


def at_step(work, step, action):
    work.after_step = lambda: work.steps == step and action()


def die():
    raise Killed


def files_in(folder):
    return {path.name for path in folder.iterdir()}


def assert_same_weights(path, other):
    torch.testing.assert_close(*map(safetensors.torch.load_file, (path, other)), atol=0, rtol=0)


@pytest.mark.parametrize("phase", ["base", "layer 1", "base with layers", "straight-through"])
def test_a_run_resumed_in_any_phase_ends_as_if_never_killed(whole, killed, work, monkeypatch, phase):
    side = side_file.SideFile(killed.out)
    for saved in filter(None, whole.sides):
        side.path.write_bytes(saved)
        if (fit := side.read().fits.get(phase)) and fit.course.steps:
            break
    assert not fit.course.finished
    taken = sum(fit.course.steps for fit in side.read().fits.values())
    monkeypatch.setattr(Speeds, "of", lambda *_: Speeds({torch.float32: 1e13}))  # on a faster machine
    trainer.train(killed, CPU)
    assert_same_weights(killed.out, whole.checkpoint)
    assert work.steps == len(whole.sides) - taken
    assert files_in(killed.out.parent) == {"data.csv", "m.safetensors"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_writes_a_checkpoint_and_leaves_the_run_to_resume(whole, killed, work, capsys, number):
    at_step(work, 2, lambda: signal.raise_signal(number))
    trainer.train(killed, CPU)
    model = checkpoint.load(killed.out)
    assert (work.steps, model.report["interrupted"], len(model.flow.layers)) == (2, True, 1)
    assert "run the same command with --resume" in capsys.readouterr().err
    assert not trainer.train(killed, CPU).report["interrupted"]
    assert_same_weights(killed.out, whole.checkpoint)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 3}, "--seed was 0 and is now 3"),
        ({"minutes": 2}, "--minutes was .* and is now 2.0"),
        ({"flow": FlowChoices(gumbel=True)}, "--layers was 1 and is now absent"),
        ({"reading": Reading(column="number")}, "the sequences, their labels or their tokens"),
    ],
)
def test_other_options_are_refused_by_name(whole, killed, change, cause):
    with pytest.raises(InputError, match=cause):
        trainer.train(replace(killed, **change), CPU)
    assert side_file.SideFile(killed.out).path.read_bytes() == whole.sides[STEPS // 2]


@pytest.mark.parametrize(("old", "new"), [("\n14,even", "\n41,even"), ("\n14,even", "\n14,odd")])
def test_other_data_is_refused(killed, old, new):
    killed.data.write_text(killed.data.read_text().replace(old, new))
    with pytest.raises(InputError, match="not those it was training on"):
        trainer.train(killed, CPU)


@pytest.mark.parametrize("damage", ["empty", "cut short", "a checkpoint"])
def test_a_damaged_side_file_is_a_message(whole, killed, damage):
    contents = {
        "empty": b"",
        "cut short": whole.sides[-1][:-9],
        "a checkpoint": whole.checkpoint.read_bytes(),
    }
    side_file.SideFile(killed.out).path.write_bytes(contents[damage])
    with pytest.raises(InputError, match=r"m\.safetensors\.resume: it is damaged"):
        trainer.train(killed, CPU)


def test_with_nothing_to_resume_training_says_so_and_starts(jumpflow, tmp_path, work):
    (data := tmp_path / "data.txt").write_text("ab\nba\nbb\n")
    flags = "--minutes", minutes_for(3), "--only", "denoiser", "--resume"
    result = jumpflow("train", data, "--out", tmp_path / "m.safetensors", *flags)
    assert (result.status, "to resume from, so training starts afresh" in result.err) == (0, True)


def test_forgetting_the_flag_loses_nothing(whole, killed, work, capsys):
    at_step(work, 4, die)
    with pytest.raises(Killed):
        trainer.train(replace(killed, resume=False), CPU)
    old = killed.out.with_name("m.safetensors.resume.old")
    assert f"kept as {old}" in capsys.readouterr().err
    assert old.read_bytes() == whole.sides[STEPS // 2]


def test_a_failed_save_keeps_the_last_and_training_goes_on(whole, killed, work, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    at_step(work, 6, die)
    with pytest.raises(Killed):
        trainer.train(killed, CPU)
    assert "cannot save progress" in capsys.readouterr().err
    assert side_file.SideFile(killed.out).path.read_bytes() == whole.sides[STEPS // 2]
    assert files_in(killed.out.parent) == {"data.csv", "m.safetensors.resume"}


def test_what_killed_writers_left_is_removed_but_not_a_living_writers_file(whole, killed, tmp_path):
    (tmp_path / "m.safetensors.resume").write_bytes(whole.sides[-1])
    for name in ".jumpflow-dead.partial", ".jumpflow-live.partial", ".m.safetensors.resume.tmp":
        (tmp_path / name).write_bytes(b"half")
    os.utime(tmp_path / ".jumpflow-dead.partial", (0, 0))
    trainer.train(killed, CPU)
    assert files_in(tmp_path) == {"data.csv", "m.safetensors", ".jumpflow-live.partial"}


def test_ctrl_c_keeps_the_best_so_far(jumpflow, tmp_path, work):
    (data := tmp_path / "data.txt").write_text("abcdef\n" * 40)
    at_step(work, 40, lambda: signal.raise_signal(signal.SIGINT))
    result = jumpflow("train", data, "--out", tmp_path / "m.safetensors", "--minutes", 60)
    assert (result.status, work.steps, "Samples:" in result.out, "Interrupted" in result.out) == (0, 40, 1, 1)
    assert "validation loss" in result.err and " left" in result.err
    figures = checkpoint.load(tmp_path / "m.safetensors").report["validation"]
    assert max(figures["bits_per_token"], figures["denoiser_loss_bits"]) < np.log2(6) / 2
