"""The model that `--from` names: one of our checkpoints, or a masked language model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.model import Model
from jumpflow.training.converting import convert
from jumpflow.training.hub import read_pretrained
from jumpflow.training.request import Request


def read_origin(name: str) -> Model:
    """Only a checkpoint has a `revision`."""
    path = Path(name)
    if name in EMBEDDED and not path.is_file():
        return checkpoint.load(EMBEDDED[name])
    if path.is_file() or path.suffix == ".safetensors":
        return checkpoint.load(path)
    try:
        denoiser, tokenizer = convert(*read_pretrained(name))
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError("bad_origin", f"cannot start --from {name}: {error}") from error
    longest = denoiser.transformer.max_length
    lengths = LengthLaw(np.full(longest, 1 / longest))
    return Model(tokenizer, lengths, denoiser, name=path.resolve().name if path.is_dir() else name)


def following(request: Request, origin: Model) -> Request:
    """The request with what the origin settles: the networks, the source and the kind of token."""
    networks = [name for name in ("denoiser", "flow") if getattr(origin, name)]
    source, kind = origin.denoiser and origin.denoiser.source, origin.tokenizer.kind
    for wrong, cause in [
        (request.only not in (None, *networks), f"it has no {request.only}"),
        (source and request.denoiser.source not in (None, source), f"its source is {source}; drop --source"),
        (request.reading.tokens not in (None, kind), f"its tokens are {kind}; drop --tokens"),
        (request.reading.vocab_size, "it has its own vocabulary; drop --vocab-size"),
        (origin.revision and not request.minutes, "it needs no converting; give --minutes above 0"),
    ]:
        if wrong:
            raise InputError("bad_option", f"cannot start --from {request.origin}: {cause}")
    if len(networks) == 2:
        return request
    return replace(request, only="denoiser" if origin.denoiser else "flow")
