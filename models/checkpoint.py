"""A model as one .safetensors file. docs/checkpoint.md gives the format."""

import hashlib
import json
import os
import secrets
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.errors import InputError
from jumpflow.models.flow import Flow
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.manifest import FORMAT, DenoiserSpec, FlowSpec, LabelSpec, Manifest
from jumpflow.models.model import Model
from jumpflow.models.sequences import Ints
from jumpflow.models.tokenizer_spec import TokenizerSpec

TYPES = {"F16": "<f2", "F32": "<f4", "I64": "<i8"}


def networks(denoiser: Denoiser | None, flow: Flow | None) -> nn.Module:
    both = {"denoiser": denoiser, "flow": flow}
    return nn.ModuleDict({name: network for name, network in both.items() if network is not None})


def save(model: Model, path: Path) -> None:
    """Write the whole file or, whatever happens, leave what was there."""
    by_label = [] if model.lengths.by_label is None else model.lengths.by_label.tolist()
    manifest = Manifest(
        tokenizer=TokenizerSpec.of(model.tokenizer),
        length_probabilities=model.lengths.probabilities.tolist(),
        denoiser=DenoiserSpec.of(model.denoiser) if model.denoiser else None,
        flow=FlowSpec.of(model.flow) if model.flow else None,
        steps=model.steps,
        validation_bits=model.validation_bits,
        report=model.report,
        labels=[
            LabelSpec(name=name, share=share, length_probabilities=lengths)
            for name, share, lengths in zip(model.labels, model.label_shares, by_label, strict=True)
        ],
        labelled_validation_bits=model.labelled_validation_bits,
    )
    weights = {
        name: compact(each) for name, each in networks(model.denoiser, model.flow).state_dict().items()
    }
    if model.fingerprints is not None:
        weights["fingerprints"] = torch.from_numpy(model.fingerprints)
    data = safetensors.torch.save(
        weights, {"format_version": str(FORMAT), "jumpflow": manifest.model_dump_json()}
    )
    side = path.with_name(f".jumpflow-{secrets.token_hex(4)}.partial")
    try:
        with side.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        side.replace(path)
    finally:
        side.unlink(missing_ok=True)


def compact(weight: Tensor) -> Tensor:
    """In float16 where that loses nothing."""
    weight = weight.cpu().contiguous()
    fits = weight.is_floating_point() and torch.equal(weight.half().float(), weight)
    return weight.half() if fits else weight


def load(path: Path, device: torch.device | str = "cpu") -> Model:
    """Read the file once, so that neither weights nor revision depend on what happens to it later."""
    try:
        data = path.read_bytes()
        weights = read_tensors(data)
        manifest = read_manifest(data)
        tokenizer = manifest.tokenizer.build()
        fingerprints = take_fingerprints(weights)
        denoiser, flow = build(manifest, weights)
    except OSError as error:
        raise InputError("bad_checkpoint", f"cannot read {path}: {error.strerror}") from error
    except safetensors.SafetensorError as error:
        raise InputError("bad_checkpoint", f"{path} is not a whole .safetensors file: {error}") from error
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError("bad_checkpoint", f"cannot load {path}: its metadata is wrong ({cause})") from error
    except ValueError as error:
        raise InputError("bad_checkpoint", f"cannot load {path}: {error}") from error
    networks(denoiser, flow).to(device).eval().requires_grad_(False)
    by_label = (
        np.array([label.length_probabilities for label in manifest.labels]) if manifest.labels else None
    )
    return Model(
        tokenizer,
        LengthLaw(np.array(manifest.length_probabilities), by_label),
        denoiser,
        flow,
        manifest.steps,
        manifest.validation_bits,
        manifest.report,
        tuple(label.name for label in manifest.labels),
        tuple(label.share for label in manifest.labels),
        manifest.labelled_validation_bits,
        fingerprints,
        name=path.stem,
        revision=hashlib.sha256(data).hexdigest()[:12],
    )


def read_tensors(data: bytes) -> dict[str, Tensor]:
    tensors = {}
    for name, view in safetensors.deserialize(data):
        if view["dtype"] not in TYPES or (not view["data"] and max(view["shape"]) > 2**31):
            raise ValueError(
                f"its tensor {name!r} is {view['dtype']} {view['shape']}, as none of jumpflow's is"
            )
        tensors[name] = torch.from_numpy(np.frombuffer(view["data"], TYPES[view["dtype"]])).view(
            view["shape"]
        )
    return tensors


def read_manifest(data: bytes) -> Manifest:
    # safetensors gives metadata only for a path, which might by now be another file.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
    if "jumpflow" not in metadata:
        raise ValueError("it is not a jumpflow checkpoint")
    if (version := metadata.get("format_version")) != str(FORMAT):
        raise ValueError(f"it has format {version} and this jumpflow reads format {FORMAT}; upgrade jumpflow")
    return Manifest.model_validate_json(metadata["jumpflow"])


def take_fingerprints(weights: dict[str, Tensor]) -> Ints | None:
    if (hashes := weights.pop("fingerprints", None)) is None:
        return None
    if hashes.dtype != torch.int64 or hashes.dim() != 1 or not len(hashes):
        raise ValueError("its fingerprints are not a list of 64-bit integers")
    return hashes.numpy()


def build(manifest: Manifest, weights: dict[str, Tensor]) -> tuple[Denoiser | None, Flow | None]:
    if not 0 < manifest.least_weights() <= sum(weight.numel() for weight in weights.values()):
        raise ValueError("its metadata does not describe the weights that it holds")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError("some of its weights are not finite")
    denoiser = manifest.denoiser.build(manifest.shape) if manifest.denoiser else None
    flow = manifest.flow.build(manifest.shape) if manifest.flow else None
    try:
        networks(denoiser, flow).load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError("its metadata does not describe the weights that it holds") from error
    return denoiser, flow
