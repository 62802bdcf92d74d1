import json
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.schedules import COSINE
from jumpflow.models.stages import Order
from tests.support import random_denoiser, random_flow, random_model


def weights_of(model):
    return checkpoint.networks(model.denoiser, model.flow).state_dict()


def shapes_of(model):
    denoiser, flow = model.denoiser, model.flow
    of_flow = flow and ([each.order for each in flow.networks], [type(layer) for layer in flow.layers])
    return denoiser and (denoiser.source, denoiser.schedule), of_flow


@pytest.fixture
def path(tmp_path):
    checkpoint.save(random_model(), tmp_path / "toy.safetensors")
    return tmp_path / "toy.safetensors"


@pytest.mark.parametrize(
    "model",
    [
        random_model(letters='é"\\😀'),
        random_model(source="uniform", flow=False),
        random_model(denoiser=False),
        replace(random_model(), flow=random_flow(layers=(), base=Order(1))),
        replace(
            random_model(),
            denoiser=random_denoiser(schedule=COSINE),
            flow=random_flow(layers=[("affine", Order(2, True, 1)), ("rank", Order(8))], base=Order(3)),
        ),
    ],
)
def test_every_architecture_round_trips(model, path):
    checkpoint.save(model, path)
    loaded = checkpoint.load(path)
    torch.testing.assert_close(weights_of(loaded), weights_of(model), atol=0, rtol=0)
    assert (loaded.name, loaded.tokenizer, loaded.validation_bits) == (
        "toy",
        model.tokenizer,
        model.validation_bits,
    )
    assert shapes_of(loaded) == shapes_of(model)
    assert np.array_equal(loaded.lengths.probabilities, model.lengths.probabilities)


def test_loaded_weights_do_not_depend_on_the_file(path):
    loaded = checkpoint.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(weights_of(loaded), weights_of(random_model()), atol=0, rtol=0)


def test_the_revision_follows_the_content(path):
    before = checkpoint.load(path).revision
    path = path.rename(path.with_stem("other"))
    assert checkpoint.load(path).revision == before
    checkpoint.save(random_model(letters="xyz"), path)
    assert checkpoint.load(path).revision != before


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save(random_model(letters="xyz"), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kept", [0, 7, 100, -1])
def test_a_torn_file_is_refused_by_name(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"toy\.safetensors is not a whole"):
        checkpoint.load(path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda weights, top, manifest: top.pop("jumpflow"), "not a jumpflow checkpoint"),
        (lambda weights, top, manifest: top.update(format_version="2"), "format 2.*upgrade"),
        (
            lambda weights, top, manifest: manifest["denoiser"]["size"].update(width=2**30),
            "does not describe",
        ),
        (lambda weights, top, manifest: manifest["denoiser"]["size"].update(heads=0), "denoiser.size"),
        (
            lambda weights, top, manifest: manifest["flow"]["base"].update(ngrams=2**40),
            "does not describe",
        ),
        (
            lambda weights, top, manifest: manifest["denoiser"].update(architecture="x"),
            "denoiser.architecture",
        ),
        (lambda weights, top, manifest: manifest.update(denoiser=None, flow=None), "does not describe"),
        (lambda weights, top, manifest: weights.pop("denoiser.transformer.head_bias"), "does not describe"),
        (lambda weights, top, manifest: weights["denoiser.transformer.head"].fill_(np.nan), "not finite"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(path, spoil, cause):
    with safetensors.safe_open(path, "pt") as file:
        top = file.metadata()
    weights, manifest = safetensors.torch.load(path.read_bytes()), json.loads(top["jumpflow"])
    spoil(weights, top, manifest)
    metadata = {key: json.dumps(manifest) if key == "jumpflow" else value for key, value in top.items()}
    path.write_bytes(safetensors.torch.save(weights, metadata))
    with pytest.raises(InputError, match=cause):
        checkpoint.load(path)
