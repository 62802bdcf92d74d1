"""Training in progress, as a file beside `--out`: safetensors, under a name that the server ignores."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from jumpflow.models.errors import InputError
from jumpflow.models.tokenizer_spec import TokenizerSpec
from jumpflow.training.corpus import Corpus
from jumpflow.training.state import Course, Fit, Identity, Snapshot

KEY = "jumpflow_training_1"  # in the metadata; the number is the format's


def hash_of(corpus: Corpus) -> str:
    """Of the sequences rather than their file, which may have moved or been a pipe."""
    digest = hashlib.sha256(TokenizerSpec.of(corpus.tokenizer).model_dump_json().encode())
    digest.update(json.dumps(corpus.labels).encode())
    for part in corpus.train, corpus.valid:
        for array in part.tokens, part.lengths, part.labels:
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class SideFile:
    def __init__(self, out: Path) -> None:
        self.path = out.with_name(f"{out.name}.resume")
        self.old = out.with_name(f"{out.name}.resume.old")
        # Always the same, so that however many writes are killed they leave one file.
        self.partial = out.with_name(f".{out.name}.resume.tmp")

    def write(self, snapshot: Snapshot) -> None:
        tensors = {"random": snapshot.torch_random}
        for name, fit in snapshot.fits.items():
            tensors |= {f"{name}/{index}": each.cpu().contiguous() for index, each in enumerate(fit.tensors)}
        figures = {
            "identity": asdict(snapshot.identity),
            "elapsed": snapshot.elapsed,
            "rates": {str(dtype).removeprefix("torch."): rate for dtype, rate in snapshot.rates.items()},
            "spent": snapshot.spent,
            "steps": snapshot.steps,
            "random": snapshot.numpy_random,
            "fits": {name: [asdict(fit.course), len(fit.tensors)] for name, fit in snapshot.fits.items()},
        }
        try:
            with self.partial.open("wb") as file:
                file.write(safetensors.torch.save(tensors, {KEY: json.dumps(figures)}))
                file.flush()
                os.fsync(file.fileno())
            self.partial.replace(self.path)
        finally:
            self.partial.unlink(missing_ok=True)

    def read(self) -> Snapshot | None:
        if not self.path.exists():
            return None
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                return snapshot_of(json.loads(file.metadata()[KEY]), file.get_tensor)
        except OSError as error:
            raise self.refusal(f"it cannot be read ({error})") from error
        except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
            raise self.refusal("it is damaged, or was not written by this version of jumpflow") from error

    def refusal(self, cause: str) -> InputError:
        message = f"cannot resume from {self.path}: {cause}. Without --resume, training starts afresh."
        return InputError("bad_resume", message)

    def remove(self) -> None:
        for path in self.path, self.old, self.partial:
            path.unlink(missing_ok=True)


def snapshot_of(figures: dict[str, Any], tensor: Callable[[str], torch.Tensor]) -> Snapshot:
    # Cloned, since a tensor that maps the file would keep it from being replaced on Windows.
    fits = {
        name: Fit(Course(**course), [tensor(f"{name}/{index}").clone() for index in range(count)])
        for name, (course, count) in figures["fits"].items()
    }
    rates = {getattr(torch, name): rate for name, rate in figures["rates"].items()}
    turns, randomness = (figures["spent"], figures["steps"]), (figures["random"], tensor("random").clone())
    return Snapshot(Identity(**figures["identity"]), figures["elapsed"], rates, *turns, *randomness, fits)
