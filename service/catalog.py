"""Finding and loading the checkpoints to serve."""

from collections.abc import Sequence
from pathlib import Path

import torch

from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model


def locate(path: Path) -> Path:
    """The name of an embedded model stands for its file, unless a file has that name."""
    return path if path.is_file() else EMBEDDED.get(str(path), path)


def checkpoints_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [locate(path)]
    if files := sorted(path.glob("[!.]*.safetensors")):
        return files
    raise InputError("bad_checkpoint", f"the folder {path} holds no .safetensors file")


def load_models(paths: Sequence[Path], device: torch.device) -> list[Model]:
    """Files and folders, in order. None: the embedded models."""
    by_name: dict[str, Path] = {}
    for file in [file for path in paths for file in checkpoints_in(path)] or EMBEDDED.values():
        if by_name.setdefault(file.stem, file).resolve() != file.resolve():
            clash = f"{by_name[file.stem]} and {file} would both be the model {file.stem!r}"
            raise InputError("bad_checkpoint", f"{clash}; rename one")
    return [checkpoint.load(file, device) for file in by_name.values()]
