"""`jumpflow score`"""

from typing import TYPE_CHECKING

from jumpflow import output
from jumpflow.cli.options import Checkpoint, Data, Device
from jumpflow.schemas import LoglikRequest

if TYPE_CHECKING:
    from jumpflow.service.service import Service

SCORED_AT_ONCE = 10_000


def score(checkpoint: Checkpoint, data: Data, device: Device = "auto") -> None:
    """Print each sequence's exact log-likelihood, as CSV."""
    from jumpflow.service.offline import with_service
    from jumpflow.training.corpus import read_lines

    lines = read_lines(data)

    async def write(service: "Service") -> None:
        for start in range(0, len(lines), SCORED_AT_ONCE):
            texts = lines[start : start + SCORED_AT_ONCE]
            reply = await service.loglik(LoglikRequest(sequences=texts))
            output.write_scores(zip(texts, reply["results"], strict=True), header=start == 0)

    with_service(checkpoint, device, write)
