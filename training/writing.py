"""The file that `--out` names."""

import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.fingerprints import all_fingerprints
from jumpflow.models.model import Model
from jumpflow.training.corpus import Corpus
from jumpflow.training.request import Request
from jumpflow.training.side_file import SideFile

ABANDONED = 600  # seconds after which a half-written checkpoint is no living process's


def check_writable(out: Path) -> None:
    if out.suffix != ".safetensors":
        raise InputError("bad_output", f"--out must end in .safetensors, and {out} does not")
    try:
        if out.is_dir():
            raise InputError("bad_output", f"--out must name a file, and {out} is a folder")
        tempfile.TemporaryFile(dir=out.parent).close()
        SideFile(out).partial.unlink(missing_ok=True)  # the longest name that training needs
    except OSError as error:
        raise unwritable(out, error) from error


def unwritable(out: Path, error: OSError) -> InputError:
    return InputError("bad_output", f"cannot write --out {out}: {error.strerror}")


def remove_abandoned(folder: Path) -> None:
    """What trainers left that were killed as they wrote a checkpoint."""
    for path in folder.glob(".jumpflow-*.partial"):
        with suppress(OSError):  # it may be another user's, or have just been finished
            if time.time() - path.stat().st_mtime > ABANDONED:
                path.unlink()


def write(model: Model, request: Request, whole: Corpus, origin: Model | None) -> Model:
    if origin:
        model = replace(model, report={**model.report, "from": origin.name})
    if request.fingerprints:
        model = replace(model, fingerprints=all_fingerprints([whole.train, whole.valid]))
    try:
        checkpoint.save(model, request.out)
    except OSError as error:
        raise unwritable(request.out, error) from error
    return model
