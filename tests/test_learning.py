"""Training against known truth, for a fixed number of steps. benchmarks.one_minute goes by the clock."""

import math

import pytest

from benchmarks.known_laws import check_digits, draws_from, flow_excess, forty_strings, sampling_distance
from jumpflow.models import checkpoint
from tests.steady import minutes_for, steady_clock


@pytest.fixture
def train(jumpflow, tmp_path, monkeypatch):
    steady_clock(monkeypatch)

    def run(law, steps, *flags):
        data, out = tmp_path / "data.txt", tmp_path / "m.safetensors"
        data.write_text("\n".join(draws_from(law)))
        assert not jumpflow("train", data, "--out", out, "--minutes", minutes_for(steps), *flags).status
        return checkpoint.load(out)

    return run


def test_the_flow_and_the_mask_source_learn_a_known_law(train):
    model = train(law := forty_strings(), 560, "--denoiser-share", 0.75)
    assert 0 <= flow_excess(model, law) < 0.1
    assert sampling_distance(model, law) < 0.1


def test_the_uniform_source_learns_a_known_law(train):
    model = train(law := forty_strings(), 600, "--source", "uniform", "--only", "denoiser")
    assert sampling_distance(model, law) < 0.1


def test_one_layer_over_a_factorized_base_learns_check_digits(train):
    model = train(law := check_digits(5), 280, "--only", "flow", "--base", "factorized", "--layers", 1)
    assert 0 <= flow_excess(model, law) < 0.3
    assert (model.flow.base.order.stages, len(model.flow.layers)) == (1, 1)
    # Two of the five digits cost nothing, and the length counts as a sixth token.
    assert model.report["layers_earn_bits"] == pytest.approx(2 * math.log2(5) / 6, abs=0.1)
