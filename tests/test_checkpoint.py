import json
import math
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.schedules import COSINE
from jumpflow.models.stages import Order
from jumpflow.schemas import LoglikRequest, SampleRequest
from jumpflow.service.offline import with_service
from tests.support import ROOT, random_denoiser, random_flow, random_model, running, service_of

KEPT = sorted((ROOT / "tests/data").glob("*.safetensors"))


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


@pytest.mark.parametrize("kept", KEPT, ids=lambda path: path.stem)
def test_an_old_checkpoint_gives_the_answers_that_it_always_gave(kept):
    with running(service_of(checkpoint.load(kept))) as client:
        for call in map(json.loads, kept.with_suffix(".jsonl").read_text("utf-8").splitlines()):
            reply = client.post(call["route"], json=call["body"]).raise_for_status().json()
            if call["route"] == "/sample":
                assert [sample["text"] for sample in reply["samples"]] == call["expected"]
            else:
                scores = [result["loglik"] for result in reply["results"]]
                assert scores == pytest.approx(call["expected"], abs=1e-3)


class Parts:
    """A checkpoint taken apart without the library, so that it can be put together wrongly."""

    def __init__(self, path):
        data = path.read_bytes()
        end = 8 + int.from_bytes(data[:8], "little")
        self.tensors, self.buffer = json.loads(data[8:end]), data[end:]
        self.metadata = self.tensors.pop("__metadata__")
        self.manifest = json.loads(self.metadata["jumpflow"])

    def joined(self):
        metadata = self.metadata | {"jumpflow": json.dumps(self.manifest)}
        header = json.dumps({"__metadata__": metadata, **self.tensors}).encode()
        return len(header).to_bytes(8, "little") + header + self.buffer


def places(node):
    """Every (container, key) in some JSON, but of a list only the first three."""
    keys = range(min(3, len(node))) if isinstance(node, list) else node if isinstance(node, dict) else []
    return [place for key in keys for place in [(node, key), *places(node[key])]]


async def works(service):
    (model,) = service.models()["models"]
    for method in {"dfm", "flow"} & {*model["methods"]}:
        samples = (await service.sample(SampleRequest(n=4, seed=0, method=method)))["samples"]
        request = LoglikRequest(
            sequences=[sample["text"] for sample in samples], method="elbo" if method == "dfm" else "flow"
        )
        for result in (await service.loglik(request))["results"]:
            assert "error" in result or -math.inf < result["loglik"] <= 0


@pytest.fixture(scope="module")
def refusal(tmp_path_factory):
    """Why these bytes are refused, or None after checking that they make a working model."""
    path = tmp_path_factory.mktemp("spoilt") / "spoilt.safetensors"

    def read(data):
        path.write_bytes(data)
        try:
            checkpoint.load(path)
        except InputError as error:
            assert error.code == "bad_checkpoint"
            assert path.name in error.message
            return error.message
        with_service(path, "cpu", works)
        return None

    return read


@pytest.mark.parametrize("kept", KEPT, ids=lambda path: path.stem)
def test_a_file_taken_apart_and_joined_again_works(refusal, kept):
    assert refusal(Parts(kept).joined()) is None


@given(st.sampled_from(KEPT), st.floats(0, 1, exclude_max=True), st.binary(min_size=1))
def test_a_file_cut_short_or_made_longer_is_refused(refusal, kept, share, more):
    data = kept.read_bytes()
    assert "not a whole" in refusal(data[: int(share * len(data))])
    assert "not a whole" in refusal(data + more)


@settings(max_examples=25)
@given(st.sampled_from(KEPT), st.integers(0, 2**32))
def test_a_file_with_flipped_bits_is_refused_or_works(refusal, kept, seed):
    data, rng = np.frombuffer(kept.read_bytes(), np.uint8).copy(), np.random.default_rng(seed)
    header = len(data) - len(Parts(kept).buffer)
    data[rng.integers(rng.choice([header, len(data)], p=[0.7, 0.3]), size=2)] ^= 1 << int(rng.integers(8))
    refusal(data.tobytes())


ABSENT = object()
ODD = [
    ABSENT,
    None,
    True,
    -1,
    0,
    1,
    2,
    2**31,
    10**400,
    1e-320,
    0.5,
    math.nan,
    "",
    "a",
    "\ud800",
    [],
    [[]],
    {},
]


@settings(max_examples=120)
@given(st.sampled_from(KEPT), st.data(), st.sampled_from(ODD))
def test_a_file_with_changed_metadata_is_refused_or_works(refusal, kept, data, value):
    parts = Parts(kept)
    node, key = data.draw(st.sampled_from(places(parts.manifest)))
    if value is ABSENT:
        del node[key]
    else:
        node[key] = value
    refusal(parts.joined())


# Those that safetensors defines, by their bits.
DTYPES = {
    4: ["F4"],
    8: ["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"],
    16: ["U16", "I16", "F16", "BF16"],
    32: ["U32", "I32", "F32"],
    64: ["U64", "I64", "F64", "C64"],
}


@pytest.mark.parametrize(("dtype", "bits"), [(each, bits) for bits in DTYPES for each in DTYPES[bits]])
@pytest.mark.parametrize("name", ["denoiser.transformer.head", "flow.base.ngrams.entries"])
def test_a_tensor_of_another_type_is_refused_or_works(refusal, name, dtype, bits):
    parts = Parts(ROOT / "tests/data/plain.safetensors")
    tensor = parts.tensors[name]
    (start, end), size = tensor["data_offsets"], math.prod(tensor["shape"]) * bits // 8
    # Bytes of 0x60 are finite in every type, but as a float64 they are too large for a float32.
    parts.buffer = parts.buffer[:start] + b"\x60" * size + parts.buffer[end:]
    for each in parts.tensors.values():
        each["data_offsets"] = [at + (at >= end) * (start + size - end) for at in each["data_offsets"]]
    tensor["dtype"] = dtype
    refusal(parts.joined())


@given(st.sampled_from(KEPT), st.data())
def test_a_tensor_of_another_shape_is_refused(refusal, kept, data):
    parts = Parts(kept)
    tensor = parts.tensors[data.draw(st.sampled_from(sorted(parts.tensors)))]
    shape = tensor["shape"]
    others = [[], [0], [1, *shape], [*shape, 1], [math.prod(shape)], shape[::-1], [2**40, 2**40], [-1]]
    tensor["shape"] = data.draw(st.sampled_from([other for other in others if other != shape]))
    assert refusal(parts.joined())


@pytest.mark.parametrize("shape", [[0], [0, 2**62], [0, 2**63]])
def test_a_stray_empty_tensor_is_refused(refusal, shape):
    parts = Parts(KEPT[0])
    parts.tensors["stray"] = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    assert refusal(parts.joined())


class Allocations(TorchFunctionMode):
    largest = 0

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and not result.is_meta:
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize("size", [2**10, 2**40, 10**30])
@pytest.mark.parametrize("key", ["width", "depth", "ngrams"])
@pytest.mark.parametrize("kept", KEPT, ids=lambda path: path.stem)
def test_absurd_sizes_are_refused_before_anything_is_allocated(refusal, kept, key, size):
    parts = Parts(kept)
    nodes = [node for node, name in places(parts.manifest) if name == key]
    assert nodes
    for node in nodes:
        before, node[key] = node[key], size * (64 if key == "ngrams" else 1)
        with Allocations() as seen:
            assert refusal(parts.joined())
        assert seen.largest <= max(math.prod(tensor["shape"]) for tensor in parts.tensors.values())
        node[key] = before
