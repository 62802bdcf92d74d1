"""The command line. Each command imports torch only when it runs, so that `--help` is quick."""

import io
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from pydantic import ValidationError
from typer import Argument, Option

from jumpflow import output
from jumpflow.embedded import EMBEDDED
from jumpflow.models.errors import InputError
from jumpflow.schemas import LoglikRequest, SampleRequest, explain
from jumpflow.service.settings import Limits, Precision, Settings

if TYPE_CHECKING:
    from jumpflow.service.service import Service

app = typer.Typer(
    help="Train on a file of sequences; serve samples and exact likelihoods over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Checkpoint = Annotated[
    Path, Argument(help=f"A .safetensors file, or an embedded model: {', '.join(EMBEDDED)}.")
]
Data = Annotated[Path, Argument(help="UTF-8 text, one sequence a line.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]

SCORED_AT_ONCE = 10_000


def in_panel(panel: str, meaning: str, *flags: str, **limits: Any) -> Any:
    return Option(*flags, help=meaning, rich_help_panel=panel, **limits)


for_denoiser, for_flow = partial(in_panel, "Denoiser"), partial(in_panel, "Flow")


@app.command()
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
    device: Device = "auto",
    denoiser_share: Annotated[float, for_denoiser("Its share of the time.")] = 0.5,
    source: Annotated[Literal["mask", "uniform"], for_denoiser("The noise to start from.")] = "mask",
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
    from jumpflow.models.devices import choose_device, tune_process
    from jumpflow.service.offline import with_service
    from jumpflow.training import trainer
    from jumpflow.training.denoising import DenoiserChoices
    from jumpflow.training.flow_choices import FlowChoices

    tune_process()
    of_denoiser = DenoiserChoices(source, schedule, loss)
    of_flow = FlowChoices(base, stages, ngrams, layers, flow, scale, rank, fitting, temperature, gumbel)
    request = trainer.Request(
        data, out, valid, minutes, seed, only, max_length, denoiser_share, of_denoiser, of_flow
    )
    model = trainer.train(request, choose_device(device))
    count = max(1, min(8, 512 // model.max_length))
    few = SampleRequest(n=count, seed=seed, method="dfm" if model.denoiser else "flow")
    reply = with_service(out, device, lambda service: service.sample(few))
    print("Samples:", *(sample["text"] for sample in reply["samples"]), sep="\n  ")
    print(output.summary(model.report, model.steps))
    print(f"Wrote {out}")


@app.command(context_settings={"auto_envvar_prefix": "JUMPFLOW"})
def serve(
    paths: Annotated[
        list[Path] | None,
        Argument(
            envvar="JUMPFLOW_PATHS", help="Checkpoints, or folders of them. Absent: the embedded models."
        ),
    ] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    device: Device = Settings.device,
    precision: Annotated[
        Precision, Option(help="Of the denoiser. auto: bfloat16 on a GPU, float32 on a CPU.")
    ] = Settings.precision,
    compile: Annotated[bool, Option(help="Run the denoiser under torch.compile.")] = Settings.compile,
    threads: Annotated[int | None, Option(min=1, max=1024, help="Absent: follow the CPU quota.")] = None,
    batching: Annotated[bool, Option(help="Let requests share a pass.")] = Settings.batching,
    batch_tokens: Annotated[
        int | None, Option(min=1, help="In one pass. Absent: by the model's cost.")
    ] = None,
    max_queue: Annotated[int, Option(min=1, help="Requests held at once.")] = Settings.max_queue,
    stuck_seconds: Annotated[
        float, Option(min=0.001, help="A pass this long fails /health.")
    ] = Settings.stuck_seconds,
    max_samples: Annotated[int, Option(min=1)] = Limits.max_samples,
    max_steps: Annotated[int, Option(min=1, max=10**7)] = Limits.max_steps,
    max_sequences: Annotated[int, Option(min=1)] = Limits.max_sequences,
    max_tokens: Annotated[int, Option(min=1)] = Limits.max_tokens,
    max_body_bytes: Annotated[int, Option(min=1)] = Limits.max_body_bytes,
    max_draws: Annotated[int, Option(min=2)] = Limits.max_draws,
) -> None:
    """Serve /sample and /loglik over HTTP."""
    from jumpflow.service import server

    limits = Limits(max_samples, max_steps, max_sequences, max_tokens, max_body_bytes, max_draws)
    settings = Settings(
        device, precision, compile, threads, batching, batch_tokens, max_queue, stuck_seconds, limits
    )
    server.serve(paths or [], host, port, settings)


def described(field: str, *flags: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = Option(*flags, help=SampleRequest.model_fields[field].description)
    return option


@app.command()
def sample(
    checkpoint: Checkpoint = Path("names"),
    n: Annotated[int, Option("-n", "--n", max=10**7, help="How many samples.")] = 1,
    steps: Annotated[int | None, described("steps")] = None,
    seed: Annotated[int | None, described("seed")] = None,
    length: Annotated[int | None, described("length")] = None,
    temperature: Annotated[float, described("temperature")] = 1.0,
    top_p: Annotated[float, described("top_p")] = 1.0,
    loglik: Annotated[bool, described("loglik", "--loglik")] = False,
    method: Annotated[Literal["dfm", "flow"], described("method")] = "dfm",
    corrector: Annotated[float, described("corrector")] = 0.0,
    order: Annotated[Literal["random", "confidence"], described("order")] = "random",
    model: Annotated[str | None, Option(help="An embedded model, in place of CHECKPOINT.")] = None,
    device: Device = "auto",
) -> None:
    """Print samples, one a line. With --loglik, a tab and the log-likelihood follow each."""
    request = SampleRequest(
        model=model,
        n=n,
        steps=steps,
        seed=seed,
        length=length,
        temperature=temperature,
        top_p=top_p,
        loglik=loglik,
        method=method,
        corrector=corrector,
        order=order,
    )
    from jumpflow.service.offline import with_service

    path = Path(model) if model in EMBEDDED and str(checkpoint) in EMBEDDED else checkpoint
    reply = with_service(path, device, lambda service: service.sample(request))
    if seed is None:
        output.say(f"Seed {reply['seed']}")
    for each in reply["samples"]:
        print(f"{each['text']}\t{each['loglik']}" if loglik else each["text"])


@app.command()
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


@app.command("eval")
def evaluate(
    checkpoint: Checkpoint,
    data: Data,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    train: Annotated[Path | None, Option(help="The training data, to measure novelty against.")] = None,
    draws: Annotated[int, Option(min=2, max=10**4, help="For each sequence's bound.")] = 8,
    samples: Annotated[
        int | None, Option(min=1, max=10**6, help="Absent: by their cost, up to 2,000.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw quality against steps in this file.")] = None,
    device: Device = "auto",
) -> None:
    """Measure how well a checkpoint fits a file."""
    from jumpflow.models.checkpoint import load
    from jumpflow.models.devices import choose_device, tune_process
    from jumpflow.plots import check_plottable, plot_quality
    from jumpflow.service.catalog import locate
    from jumpflow.training.evaluation import default_samples, evaluate_file
    from jumpflow.training.sample_quality import quality_by_steps

    tune_process()
    model = load(locate(checkpoint), choose_device(device))
    if plot:
        model.need_denoiser()
        check_plottable(plot)
    samples = samples or default_samples(model)
    figures = evaluate_file(model, data, train, draws, samples, output.say)
    if plot:
        points = quality_by_steps(model, samples)
        plot_quality(model, points, figures["bits_per_token" if model.flow else "bound_bits_per_token"], plot)
        figures["quality_by_steps"] = [asdict(point) for point in points]
    print(json.dumps(figures) if as_json else "\n".join(output.figure_lines(figures)))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files are read, whatever the locale
    try:
        app(prog_name="jumpflow")
    except InputError as error:
        sys.exit(f"Error: {error.message}")
    except ValidationError as error:
        sys.exit(f"Error: {explain(error)[1]}")
