"""`jumpflow train`: a file of sequences in, a checkpoint out."""

import signal
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any, Literal

import numpy as np
import torch

from jumpflow.models import checkpoint
from jumpflow.models.denoiser import Source
from jumpflow.models.devices import matmul_rate
from jumpflow.models.errors import InputError
from jumpflow.models.flow import Flow
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.model import Model, bits_per_token
from jumpflow.training.corpus import MOST_VALIDATION, Corpus, read_corpus
from jumpflow.training.denoising import train_denoiser
from jumpflow.training.evaluation import evaluate, logliks, total_bits_per_token
from jumpflow.training.fit import Session
from jumpflow.training.flow_fitting import Base, train_flow
from jumpflow.training.progress import Progress
from jumpflow.training.recipe import choose_recipe

EFFICIENCY = 0.5  # about the share of the matrix-multiply rate that training reaches
WRAPPING_UP = 0.03  # the share of the time that is kept for the final figures and the file


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    valid: Path | None = None
    minutes: float = 10
    seed: int = 0
    source: Source = "mask"
    only: Literal["denoiser", "flow"] | None = None
    layers: int | None = None
    base: Base = "autoregressive"
    max_length: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.minutes < 1e6:
            raise InputError("bad_option", "--minutes must be above 0 and below a million")
        if self.only == "denoiser" and (self.layers is not None or self.base != "autoregressive"):
            raise InputError(
                "bad_option", "--layers and --base shape the flow, which --only denoiser leaves out"
            )
        if self.only == "flow" and self.source != "mask":
            raise InputError("bad_option", "--source shapes the denoiser, which --only flow leaves out")


def train(request: Request, device: torch.device) -> Model:
    check_writable(request.out)
    seconds = 60 * request.minutes
    with Progress(seconds) as progress:
        torch.manual_seed(request.seed)
        rng = np.random.default_rng(request.seed)
        corpus = read_corpus(request.data, request.valid, request.max_length, rng, progress.say)
        rate = matmul_rate(device)
        operations = EFFICIENCY * rate * seconds / (1 if request.only else 2)
        corpus = with_affordable_validation(corpus, operations, rng)
        progress.say(
            f"Training on {len(corpus.train):,} sequences ({len(corpus.tokenizer):,} distinct characters) "
            f"and validating on {len(corpus.valid):,}, on {device}. Ctrl-C keeps the best so far."
        )
        session = Session(corpus, device, rng, progress)
        deadline, started = progress.deadline - WRAPPING_UP * seconds, time.monotonic()
        tasks: dict[str, Generator[None, None, Any]] = {
            "denoiser": train_denoiser(request.source, operations, deadline, session),
            "flow": train_flow(request.base, request.layers, operations, deadline, session),
        }
        with catching_interrupt(session.interrupted):
            trained = take_turns({request.only: tasks[request.only]} if request.only else tasks, progress)
            elapsed = time.monotonic() - started
            flow, base_alone = trained.get("flow", (None, None))
            law = LengthLaw.fit(corpus.train.lengths, corpus.max_length)
            effort = {
                "seconds": elapsed,
                "interrupted": session.interrupted.is_set(),
                "tokens_per_second": session.tokens / elapsed,
                "share_of_matmul_rate": 2 * session.multiplications / elapsed / rate,
            }
            model = Model(corpus.tokenizer, law, trained.get("denoiser"), flow, report=effort)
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


def with_affordable_validation(corpus: Corpus, operations: float, rng: np.random.Generator) -> Corpus:
    """Keep as much of the validation data as a hundredth of the operations can score."""
    tokens = max(4096, 0.01 * operations / (2 * choose_recipe(corpus, operations, 1).size.weights))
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


def take_turns(tasks: dict[str, Generator[None, None, Any]], progress: Progress) -> dict[str, Any]:
    """Step the tasks in turn, so that an interruption finds every network trained. Return their results."""
    results: dict[str, Any] = {}
    while running := [name for name in tasks if name not in results]:
        for name in running:
            try:
                next(tasks[name])
            except StopIteration as end:
                results[name] = end.value
        progress.tick()
    return results


def with_validation(model: Model, base_alone: Flow | None, corpus: Corpus) -> Model:
    valid = corpus.valid
    report = {"validation": evaluate(model, valid), **model.report}
    if not (model.flow and base_alone):
        return replace(model, report=report)
    scores = logliks(model, model.flow, valid)
    unaided = scores if base_alone is model.flow else logliks(model, base_alone, valid)
    report["layers"] = len(model.flow.layers)
    report["layers_earn_bits"] = total_bits_per_token(unaided, valid) - total_bits_per_token(scores, valid)
    bits = np.sort(bits_per_token(scores, valid.lengths)).round(5)
    return replace(model, report=report, validation_bits=tuple(bits.tolist()))
