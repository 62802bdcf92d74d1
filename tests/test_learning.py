"""Training against known truth."""

import math
import signal
import subprocess
import sys

import numpy as np
import pytest

from jumpflow.models import checkpoint
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from tests.support import command, total_variation


def known_law():
    """Forty short strings of Zipf-like probabilities."""
    rng, strings = np.random.default_rng(0), set()
    while len(strings) < 40:
        strings.add("".join(rng.choice(list("abcdef"), rng.integers(2, 7))))
    weights = 1 / rng.permutation(np.arange(3, 43))
    return dict(zip(sorted(strings), weights / weights.sum(), strict=True))


def with_check_digits(digits, base):
    return "".join(
        map(str, [*digits, sum(digits) % base, sum(i * d for i, d in enumerate(digits, 1)) % base])
    )


def train(jumpflow, tmp_path, lines, *flags):
    (tmp_path / "data.txt").write_text("\n".join(lines))
    assert not jumpflow("train", tmp_path / "data.txt", "--out", tmp_path / "m.safetensors", *flags).status
    return checkpoint.load(tmp_path / "m.safetensors")


def logliks(model, texts):
    data, _ = model.tokenizer.encode(texts, model.max_length)
    return model.logliks(data, model.flow.score(data))


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_one_minute_learns_a_known_law(jumpflow, tmp_path, source):
    law = known_law()
    truth = np.array(list(law.values()))
    draws = np.random.default_rng(1).choice(list(law), 20_000, p=truth)
    model = train(jumpflow, tmp_path, draws, "--minutes", 1, "--source", source)
    divergence = truth @ (np.log(truth) - logliks(model, list(law)))
    keys = sample_keys(0, 10_000)
    samples = Sampler.of(model.denoiser).sample(keys, model.lengths.draw(uniforms(keys)), Options(256))
    distance = total_variation(model.tokenizer.decode(samples), law)
    print(f"{source}: flow {divergence:.4f} nats from the law, samples {distance:.4f} in total variation")
    assert 0 <= divergence < 0.1
    assert distance < 0.1


def test_one_layer_over_a_factorized_base_learns_check_digits(jumpflow, tmp_path):
    base, free, rng = 10, 3, np.random.default_rng(0)
    lines = [with_check_digits(digits, base) for digits in rng.integers(base, size=(22_000, free)).tolist()]
    flags = "--minutes", 1, "--only", "flow", "--base", "factorized", "--layers", 1
    model = train(jumpflow, tmp_path, lines[:20_000], *flags)
    excess = -logliks(model, lines[20_000:]).mean() - free * math.log(base)
    print(f"K = {base}: {excess:.4f} nats above the entropy")
    assert -0.02 < excess < 0.3
    assert (model.flow.base.order.stages, len(model.flow.layers)) == (1, 1)
    assert model.report["layers_earn_bits"] == pytest.approx(2 * math.log2(base) / (free + 3), abs=0.1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    law = known_law()
    (tmp_path / "data.txt").write_text("\n".join(list(law) * 100))
    arguments = command("train", tmp_path / "data.txt", "--out", tmp_path / "m.safetensors", "--minutes", 60)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        waiting = {"denoiser", "base"}
        while waiting:
            line = next(line for line in process.stderr if "validation loss" in line)
            assert "left" in line
            waiting.discard(line.split()[0])
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate(timeout=120)
    model = checkpoint.load(tmp_path / "m.safetensors")
    assert (process.returncode, model.report["interrupted"], "Samples:" in out) == (0, True, True)
    untrained = math.log2(len(model.tokenizer))
    assert model.report["validation"]["denoiser_loss_bits"] < untrained - 0.1
    assert model.report["validation"]["bits_per_token"] < untrained - 0.5
