"""`jumpflow train`"""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from jumpflow import output
from jumpflow.cli.options import (
    Column,
    Data,
    DataFormat,
    Device,
    Encoding,
    LabelColumn,
    NoHeader,
    for_data,
    in_panel,
)
from jumpflow.schemas import SampleRequest
from jumpflow.training.reading import Reading

for_denoiser, for_flow = partial(in_panel, "Denoiser"), partial(in_panel, "Flow")


def train(
    data: Data,
    out: Annotated[Path, Option(help="The .safetensors file to write.")],
    valid: Annotated[Path | None, Option(help="Validation data. Absent: split off from DATA.")] = None,
    minutes: Annotated[float, Option(help="The most that the whole training may take.")] = 10,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    only: Annotated[Literal["denoiser", "flow"] | None, Option(help="Train just one network.")] = None,
    max_length: Annotated[
        int | None, Option(min=1, max=4096, help="Absent: a quarter more than the longest sequence.")
    ] = None,
    origin: Annotated[
        str | None,
        Option("--from", help="Start from a checkpoint, or a masked language model's hub name or folder."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue a training that was killed.")] = False,
    fingerprints: Annotated[
        bool, Option("--fingerprints", help="Store hashes of the training sequences, for `novel`.")
    ] = False,
    device: Device = "auto",
    format: DataFormat = None,
    encoding: Encoding = "utf-8",
    column: Column = None,
    label_column: LabelColumn = None,
    no_header: NoHeader = False,
    bins: Annotated[
        str | None, for_data("Group numeric labels: a count of equal bins, or edges such as -1,0,2.5.")
    ] = None,
    tokens: Annotated[
        Literal["char", "word", "smiles", "bpe"] | None,
        for_data("Characters (the default), words, SMILES atoms or learnt pieces."),
    ] = None,
    vocab_size: Annotated[int | None, for_data("Of bpe. Absent: 1,000.", min=2, max=20_000)] = None,
    denoiser_share: Annotated[float, for_denoiser("Its share of the time.")] = 0.5,
    source: Annotated[Literal["mask", "uniform"] | None, for_denoiser("The noise. Absent: mask.")] = None,
    schedule: Annotated[
        Literal["linear", "polynomial", "cosine"], for_denoiser("t, t² or 1 − cos(πt/2).")
    ] = "linear",
    loss: Annotated[Literal["cross-entropy", "generalized-kl"], for_denoiser("")] = "cross-entropy",
    base: Annotated[
        Literal["autoregressive", "factorized", "blocks"], for_flow("The distribution under the layers.")
    ] = "autoregressive",
    stages: Annotated[int | None, for_flow("Passes to sample blocks. Absent: 16.", min=1, max=4096)] = None,
    ngrams: Annotated[bool, for_flow("Give the base counts of n-grams: better, and a larger file.")] = True,
    layers: Annotated[int | None, for_flow("Absent: kept if validation improves.", min=0, max=16)] = None,
    flow: Annotated[
        Literal["autoregressive", "bipartite"] | None, for_flow("The layers. Absent: bipartite over blocks.")
    ] = None,
    scale: Annotated[bool, for_flow("Layers multiply as well as add.", "--scale")] = False,
    rank: Annotated[bool, for_flow("Layers sort the tokens by probability.", "--rank")] = False,
    fitting: Annotated[
        Literal["both", "cross-entropy", "straight-through"] | None, for_flow("Of layers. Absent: both.")
    ] = None,
    temperature: Annotated[float | None, for_flow("Of straight-through. Absent: 0.1.")] = None,
    gumbel: Annotated[bool, for_flow("Add noise to straight-through.", "--gumbel")] = False,
) -> None:
    """Train a denoiser and a flow, and write them as one checkpoint."""
    from jumpflow.models.devices import tune_process
    from jumpflow.service.offline import with_service
    from jumpflow.training import trainer
    from jumpflow.training.denoising import DenoiserChoices
    from jumpflow.training.flow_choices import FlowChoices
    from jumpflow.training.ranks import joining

    tune_process()
    of_denoiser = DenoiserChoices(source, schedule, loss)
    of_flow = FlowChoices(base, stages, ngrams, layers, flow, scale, rank, fitting, temperature, gumbel)
    reading = Reading(format, encoding, column, label_column, not no_header, tokens, vocab_size, bins)
    given = data, out, valid, minutes, seed, only, max_length, denoiser_share, of_denoiser, of_flow
    request = trainer.Request(
        *given, reading=reading, resume=resume, fingerprints=fingerprints, origin=origin
    )
    with joining(device) as (own_device, ranks):
        model = trainer.train(request, own_device, ranks)
    if model is None:
        return
    count = max(1, min(8, 512 // model.max_length))
    few = SampleRequest(n=count, seed=seed, method="dfm" if model.denoiser else "flow")
    reply = with_service(out, device, lambda service: service.sample(few))
    print("Samples:", *(sample["text"] for sample in reply["samples"]), sep="\n  ")
    print(output.summary(model.report, model.steps))
    print(f"Wrote {out}")
