"""`jumpflow train`: a file of sequences in, a checkpoint out."""

import signal
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np
import torch

from jumpflow.models.model import Model
from jumpflow.output import say
from jumpflow.training.corpus import Corpus, read_corpus
from jumpflow.training.denoising import new_denoiser, train_denoiser
from jumpflow.training.fit import Session
from jumpflow.training.flow_choices import FlowChoices
from jumpflow.training.flow_fitting import train_flow
from jumpflow.training.origin import following, read_origin
from jumpflow.training.precision import Speeds
from jumpflow.training.progress import Progress
from jumpflow.training.ranks import ALONE, Ranks, SharedClock
from jumpflow.training.recipe import choose_recipe
from jumpflow.training.report import assemble, with_sample_quality, with_validation
from jumpflow.training.request import Request as Request
from jumpflow.training.resuming import Keeper
from jumpflow.training.splitting import MOST_VALIDATION
from jumpflow.training.turns import Turns
from jumpflow.training.writing import check_writable, remove_abandoned, write

EFFICIENCY = 0.5  # about the share of the matrix-multiply rate that training reaches
WRAPPING_UP = 0.05  # the share of the time that is kept for the final figures and the file
SAMPLING = 0.02  # the part of that for judging samples
FEW_STEPS = 50


def train(request: Request, device: torch.device, ranks: Ranks = ALONE) -> Model | None:
    """Only the leading rank writes and returns the model."""
    if ranks.leads:
        check_writable(request.out)
        remove_abandoned(request.out.parent)
    origin = None if request.origin is None else read_origin(request.origin)  # a download is no training
    if origin:
        request = following(request, origin)
    if origin and not request.minutes:
        return convert(request, origin, device) if ranks.leads else None
    return train_from(origin, request, device, ranks)


def read(
    request: Request, origin: Model | None, rng: np.random.Generator, say: Callable[[str], None]
) -> Corpus:
    return read_corpus(request.data, request.valid, request.max_length, rng, say, request.reading, origin)


def convert(request: Request, origin: Model, device: torch.device) -> Model:
    """The data gives only the lengths, the labels and the figures."""
    torch.manual_seed(request.seed)
    whole = read(request, origin, rng := np.random.default_rng(request.seed), say)
    corpus = with_affordable_validation(whole, 0, request.flow, origin, rng)
    denoiser = new_denoiser(request.denoiser, origin.need_denoiser().transformer.size, 0, corpus, origin)
    model = assemble(corpus, denoiser.to(device).eval(), None, {})
    return write(with_validation(model, None, corpus), request, whole, origin)


def train_from(origin: Model | None, request: Request, device: torch.device, ranks: Ranks) -> Model | None:
    clock = SharedClock(ranks)
    with Progress(clock, 60 * request.minutes, quiet=not ranks.leads) as progress:
        keeper = Keeper(request, progress, ranks)
        torch.manual_seed(request.seed)
        rng = np.random.default_rng(request.seed)
        whole = read(request, origin, rng, progress.say)
        saved = keeper.begin(whole)
        if saved:
            speeds = Speeds(saved.rates)
        else:
            speeds = ranks.of_leader(Speeds.of(device, request.minutes)).times(ranks.count)
        rate = EFFICIENCY * speeds.typical
        operations = {name: rate * progress.seconds * share for name, share in request.shares.items()}
        corpus = with_affordable_validation(whole, max(operations.values()), request.flow, origin, rng)
        where = f"{ranks.count} ranks of {device.type}" if ranks.count > 1 else device
        progress.say(
            f"Training on {len(corpus.train):,} sequences ({len(corpus.tokenizer):,} distinct tokens) "
            f"and validating on {len(corpus.valid):,}, on {where}. Ctrl-C keeps the best so far."
        )
        fits = saved.fits if saved else {}
        session = Session(corpus, device, rng, clock, progress, speeds, fits, ranks, origin)
        with catching_interrupt() as signalled:
            turns = train_networks(request, operations, session, keeper, signalled)
            if not ranks.leads:
                return None
            model = write(finish(turns, session), request, whole, origin)
            keeper.end(session.interrupted.is_set())
    return model


def train_networks(
    request: Request, operations: dict[str, float], session: Session, keeper: Keeper, signalled: Event
) -> Turns:
    deadline = session.clock.started + (1 - WRAPPING_UP) * session.progress.seconds
    tasks: dict[str, Generator[None, None, Any]] = {
        "denoiser": train_denoiser(request.denoiser, operations["denoiser"], deadline, session),
        "flow": train_flow(request.flow, operations["flow"], deadline, session),
    }
    turns = Turns(tasks, request.shares, session.clock)
    keeper.end_replay(session, turns)
    while turns.tasks and not session.ranks.any(signalled.is_set()):
        turns.take()
        session.progress.tick()
        if keeper.due and turns.tasks:
            keeper.save(session, turns)
    if turns.tasks:
        keeper.save(session, turns)  # first, since the networks now hurry through their phases
        session.interrupted.set()
        while turns.tasks:
            turns.take()
    else:
        warn_of_few_steps(turns, session.progress)
    return turns


def warn_of_few_steps(turns: Turns, progress: Progress) -> None:
    for name, steps in turns.steps.items():
        if steps < FEW_STEPS:
            progress.say(
                f"Warning: the time left the {name} only {steps} step{'s' * (steps != 1)}, "
                "so it may have learnt little. Give more --minutes."
            )


def finish(turns: Turns, session: Session) -> Model:
    corpus, courses = session.corpus, [fit.course for fit in session.fits.values()]
    seconds = sum(turns.spent.values())
    effort = {
        "seconds": seconds,
        "interrupted": session.interrupted.is_set(),
        "tokens_per_second": sum(course.tokens for course in courses) / seconds,
        "share_of_matmul_rate": sum(course.ideal_seconds for course in courses) / seconds,
    }
    flow, base_alone = turns.results.get("flow", (None, None))
    model = assemble(corpus, turns.results.get("denoiser"), flow, effort)
    for_sampling = SAMPLING * EFFICIENCY * session.speeds.rates[torch.float32] * seconds / session.ranks.count
    return with_validation(with_sample_quality(model, corpus, for_sampling), base_alone, corpus)


def with_affordable_validation(
    corpus: Corpus, operations: float, flow: FlowChoices, origin: Model | None, rng: np.random.Generator
) -> Corpus:
    """Keep as much of the validation data as a twentieth of the operations can score, every time."""
    parent = origin.denoiser.transformer if origin and origin.denoiser else None
    recipe = choose_recipe(corpus, operations, 1, parent)
    networks = 1 if flow.layers == 0 else 1 + len(flow.layer_orders(corpus.max_length))
    # Each layer has a phase, which validates three times through all those above it. Two more use them all.
    passes = recipe.validations + 3 * (sum(range(networks)) + 2 * networks)
    tokens = max(4096, 0.05 * operations / (passes * 2 * recipe.size.weights))
    rows = rng.permutation(len(corpus.valid))[:MOST_VALIDATION]
    count = corpus.valid.lengths[rows].cumsum().searchsorted(tokens, side="right")
    return replace(corpus, valid=corpus.valid.take(rows[:count]))


@contextmanager
def catching_interrupt() -> Iterator[Event]:
    """Ctrl-C and SIGTERM only set the event, so they never land in the middle of a step or a write."""
    signalled, signals = Event(), (signal.SIGINT, signal.SIGTERM)
    before = {number: signal.signal(number, lambda *_: signalled.set()) for number in signals}
    try:
        yield signalled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
