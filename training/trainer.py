"""`jumpflow train`: a file of sequences in, a checkpoint out."""

import signal
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from threading import Event
from typing import Any, Literal

import numpy as np
import torch

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.training.corpus import MOST_VALIDATION, Corpus, Reading, read_corpus
from jumpflow.training.denoising import DenoiserChoices, train_denoiser
from jumpflow.training.fit import Session
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.flow_fitting import train_flow
from jumpflow.training.precision import Speeds
from jumpflow.training.progress import Progress
from jumpflow.training.recipe import choose_recipe
from jumpflow.training.report import assemble, with_sample_quality, with_validation

EFFICIENCY = 0.5  # about the share of the matrix-multiply rate that training reaches
WRAPPING_UP = 0.05  # the share of the time that is kept for the final figures and the file
SAMPLING = 0.02  # the part of that for judging samples


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    valid: Path | None = None
    minutes: float = 10
    seed: int = 0
    only: Literal["denoiser", "flow"] | None = None
    max_length: int | None = None
    denoiser_share: float = 0.5
    denoiser: DenoiserChoices = field(default_factory=DenoiserChoices)
    flow: FlowChoices = field(default_factory=FlowChoices)
    reading: Reading = field(default_factory=Reading)
    resume: bool = False
    fingerprints: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.minutes < 1e6:
            raise InputError("bad_option", "--minutes must be above 0 and below a million")
        if not 0.01 <= self.denoiser_share <= 0.99 or (self.only and self.denoiser_share != 0.5):
            raise InputError(
                "bad_option", "--denoiser-share must be from 0.01 to 0.99, and needs both networks"
            )
        if self.only:
            name, unused = ("flow", self.flow) if self.only == "denoiser" else ("denoiser", self.denoiser)
            for option in fields(unused):
                if getattr(unused, option.name) != option.default:
                    message = f"--{option.name} shapes the {name}, which --only {self.only} leaves out"
                    raise InputError("bad_option", message)

    @property
    def shares(self) -> dict[str, float]:
        """Of the time."""
        denoiser = float(self.only == "denoiser") if self.only else self.denoiser_share
        return {"denoiser": denoiser, "flow": 1 - denoiser}


def train(request: Request, device: torch.device) -> Model:
    check_writable(request.out)
    seconds = 60 * request.minutes
    with Progress(seconds) as progress:
        torch.manual_seed(request.seed)
        rng = np.random.default_rng(request.seed)
        corpus = read_corpus(
            request.data, request.valid, request.max_length, rng, progress.say, request.reading
        )
        speeds = Speeds.of(device)
        rate = EFFICIENCY * speeds.typical
        operations = {name: rate * seconds * share for name, share in request.shares.items()}
        corpus = with_affordable_validation(corpus, max(operations.values()), request.flow, rng)
        progress.say(
            f"Training on {len(corpus.train):,} sequences ({len(corpus.tokenizer):,} distinct characters) "
            f"and validating on {len(corpus.valid):,}, on {device}. Ctrl-C keeps the best so far."
        )
        session = Session(corpus, device, rng, progress, speeds)
        deadline, started = progress.deadline - WRAPPING_UP * seconds, time.monotonic()
        tasks: dict[str, Generator[None, None, Any]] = {
            "denoiser": train_denoiser(request.denoiser, operations["denoiser"], deadline, session),
            "flow": train_flow(request.flow, operations["flow"], deadline, session),
        }
        with catching_interrupt(session.interrupted):
            trained = take_turns(tasks, request.shares, progress)
            elapsed = time.monotonic() - started
            flow, base_alone = trained.get("flow", (None, None))
            effort = {
                "seconds": elapsed,
                "interrupted": session.interrupted.is_set(),
                "tokens_per_second": session.tokens / elapsed,
                "share_of_matmul_rate": session.ideal_seconds / elapsed,
            }
            model = assemble(corpus, trained.get("denoiser"), flow, effort, request.fingerprints)
            model = with_sample_quality(
                model, corpus, SAMPLING * EFFICIENCY * speeds.rates[torch.float32] * elapsed
            )
            model = with_validation(model, base_alone, corpus)
            try:
                checkpoint.save(model, request.out)
            except OSError as error:
                raise unwritable(request.out, error) from error
    return model


def check_writable(out: Path) -> None:
    if out.suffix != ".safetensors":
        raise InputError("bad_output", f"--out must end in .safetensors, and {out} does not")
    try:
        if out.is_dir():
            raise InputError("bad_output", f"--out must name a file, and {out} is a folder")
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise unwritable(out, error) from error


def unwritable(out: Path, error: OSError) -> InputError:
    return InputError("bad_output", f"cannot write --out {out}: {error.strerror}")


def with_affordable_validation(
    corpus: Corpus, operations: float, flow: FlowChoices, rng: np.random.Generator
) -> Corpus:
    """Keep as much of the validation data as a twentieth of the operations can score, every time."""
    recipe = choose_recipe(corpus, operations, 1)
    networks = 1 if flow.layers == 0 else 1 + len(flow.layer_orders(corpus.max_length))
    # Each layer has a phase, which validates three times through all those above it. Two more use them all.
    passes = recipe.validations + 3 * (sum(range(networks)) + 2 * networks)
    tokens = max(4096, 0.05 * operations / (passes * 2 * recipe.size.weights))
    rows = rng.permutation(len(corpus.valid))[:MOST_VALIDATION]
    count = corpus.valid.lengths[rows].cumsum().searchsorted(tokens, side="right")
    return replace(corpus, valid=corpus.valid.take(rows[:count]))


@contextmanager
def catching_interrupt(interrupted: Event) -> Iterator[None]:
    """Ctrl-C and SIGTERM only set the event, so they never land in the middle of a step or a write."""
    signals = signal.SIGINT, signal.SIGTERM
    before = {number: signal.signal(number, lambda *_: interrupted.set()) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def take_turns(
    tasks: dict[str, Generator[None, None, Any]], shares: dict[str, float], progress: Progress
) -> dict[str, Any]:
    """Step whichever task is furthest behind its share of the time, and return their results.

    So an interruption finds every network trained, and one that ends early leaves its time to the other.
    """
    results, spent = {}, {name: 0.0 for name, share in shares.items() if share}
    while spent:
        name, started = min(spent, key=spent.__getitem__), time.monotonic()
        try:
            next(tasks[name])
            spent[name] += (time.monotonic() - started) / shares[name]
        except StopIteration as end:
            results[name] = end.value
            del spent[name]
        progress.tick()
    return results
