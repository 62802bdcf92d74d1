"""Finding and loading the checkpoints to serve."""

import logging
import stat
from collections.abc import Sequence
from pathlib import Path

import torch

from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model

Stamp = tuple[int | None, ...]  # it changes when a file's contents may have; empty if there is no file

log = logging.getLogger("jumpflow")


def locate(path: Path) -> Path:
    """The name of an embedded model stands for its file, unless a file has that name."""
    return path if path.is_file() else EMBEDDED.get(str(path), path)


def checkpoints_in(path: Path) -> list[Path]:
    return sorted(filter(stamp_of, path.glob("[!.]*.safetensors"))) if path.is_dir() else [path]


def first_files(path: Path) -> list[Path]:
    if files := checkpoints_in(path):
        return files
    raise InputError("bad_checkpoint", f"the folder {path} holds no .safetensors file")


def stamp_of(file: Path) -> Stamp:
    """It follows links, so that swapping one is a change."""
    try:
        found = file.stat()
    except FileNotFoundError:
        return ()
    except OSError as error:
        return (error.errno,)
    regular = stat.S_ISREG(found.st_mode)
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if regular else ()


class Catalog:
    """Which file gives each model, and what state each file was in when it was last tried."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """Files and folders, in order. None: the embedded models."""
        self.paths = [path if path.is_dir() else locate(path) for path in paths] or [*EMBEDDED.values()]
        self.sources: dict[str, Path] = {}
        self.tried: dict[Path, Stamp] = {}
        self.bad: set[Path] = set()

    def scan(self) -> dict[Path, Stamp]:
        """A folder that has gone, as a mount may for a while, says nothing of its files."""
        files = [*(file for path in self.paths for file in checkpoints_in(path)), *self.tried]
        return {file: stamp_of(file) for file in files if file.parent.is_dir()}

    def load_all(self, device: torch.device) -> list[Model]:
        """A bad file in a folder is left out, as it would be later: else it could prevent a restart."""
        models, errors = [], {}
        for file in dict.fromkeys(file for path in self.paths for file in first_files(path)):
            self.tried[file] = stamp_of(file)
            if self.is_source(file):
                try:
                    models.append(load(file, device))
                    self.sources[file.stem] = file
                except InputError as error:
                    errors[file] = error
        for file, problem in errors.items():
            if file in self.paths or not models:
                raise problem
            self.report(file, problem)
        return models

    def is_source(self, file: Path) -> bool:
        """False if the file is already served by another path."""
        source = self.sources.get(file.stem, file)
        if source.resolve() != file.resolve():
            clash = f"{source} and {file} would both be the model {file.stem!r}"
            raise InputError("bad_checkpoint", f"{clash}; rename one")
        return source == file

    def report(self, file: Path, error: Exception) -> None:
        self.bad.add(file)
        log.error("A checkpoint is not served.", extra={"fields": {"file": str(file), "cause": str(error)}})

    def forget(self, file: Path) -> bool:
        """Say whether a model came from it. If so, any file that wanted that name is tried again."""
        del self.tried[file]
        self.bad.discard(file)
        if self.sources.get(file.stem) != file:
            return False
        del self.sources[file.stem]
        self.tried |= {other: (None,) for other in self.tried if other.stem == file.stem}
        return True


def load(file: Path, device: torch.device) -> Model:
    if not file.stem.isprintable():  # it goes into replies and metrics
        raise InputError("bad_checkpoint", f"the name {file.name!r} is not printable UTF-8; rename the file")
    return checkpoint.load(file, device)
