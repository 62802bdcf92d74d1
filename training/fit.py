"""The one training loop."""

import copy
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import islice
from threading import Event
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from jumpflow.models.model import Model
from jumpflow.models.sequences import Floats, Ints, Sequences, cut_by_length
from jumpflow.training.clock import Clock
from jumpflow.training.corpus import Corpus
from jumpflow.training.gradients import Gradients, Loss
from jumpflow.training.muon import Optimizer
from jumpflow.training.precision import Speeds
from jumpflow.training.progress import Progress
from jumpflow.training.ranks import ALONE, Ranks
from jumpflow.training.recipe import OPERATIONS_PER_WEIGHT_AND_TOKEN, Recipe
from jumpflow.training.state import Course, Fit, assign

WARM_UP = 0.03
AVERAGING = 10  # the running average reaches back over about a tenth of the steps so far


@dataclass
class Session:
    """What the networks of one checkpoint share while they train."""

    corpus: Corpus
    device: torch.device
    rng: np.random.Generator  # the same in every rank
    clock: Clock
    progress: Progress
    speeds: Speeds
    fits: dict[str, Fit] = field(default_factory=dict)  # by name
    ranks: Ranks = ALONE
    origin: Model | None = None  # whose weights to start from
    interrupted: Event = field(default_factory=Event)


def mean_bits(loss: Loss, data: Sequences, ranks: Ranks = ALONE) -> float:
    """The loss in bits for each predicted token, under the same noise every time."""
    pieces = list(enumerate(cut_by_length(data.lengths, 2048)))[ranks.share]
    with torch.no_grad():
        parts = [loss(data.take(rows), np.random.default_rng(index)) for index, rows in pieces]
    nats, count = ranks.total(sum(float(nats) for nats, _ in parts), sum(count for _, count in parts))
    return nats / count / math.log(2)


def shuffled_rows(
    data: Sequences, tokens: int, rng: np.random.Generator, weights: Floats | None
) -> Iterator[Ints]:
    """Views of one narrow array that is shuffled in place, since there may be millions of rows."""
    rows = len(data)
    count = int(np.clip(round(len(data.tokens) / tokens), 1, rows))
    order = np.arange(rows, dtype=np.min_scalar_type(rows))
    while True:
        if weights is None:
            rng.shuffle(order)
        else:
            order[:] = rng.choice(rows, rows, p=weights / weights.sum())
        yield from (order[index * rows // count : (index + 1) * rows // count] for index in range(count))


def batches(
    data: Sequences, tokens: int, rng: np.random.Generator, skip: int = 0, weights: Floats | None = None
) -> Iterator[Sequences]:
    """Shuffled batches of about this many tokens, without end."""
    return map(data.take, islice(shuffled_rows(data, tokens, rng, weights), skip, None))


class Goal(NamedTuple):
    """What one call of `fit` trains, and towards what."""

    name: str
    network: nn.Module
    loss: Loss
    cost: int  # multiplications for each token
    penalty: Loss | None = None  # added to the validation loss, to choose the best weights


def fit(goal: Goal, recipe: Recipe, deadline: float, session: Session) -> Generator[None, None, float]:
    """Train until the deadline or the recipe's end, yielding before each step. Return the best validation.

    What is validated is a running average of the weights. The network is left with the best of those,
    rounded to float16, which halves a checkpoint. At each yield, `session.fits` has the whole state.
    """
    name, network = goal.name, goal.network
    weights, saved = [weight.detach() for weight in network.parameters()], session.fits.get(name)
    if not (saved and saved.course.finished):
        yield from descend(goal, recipe, deadline, session)
    session.fits[name].restore(weights)
    network.eval().zero_grad()
    return session.fits[name].course.best_bits


def descend(goal: Goal, recipe: Recipe, deadline: float, session: Session) -> Iterator[None]:
    name, network, loss, cost, penalty = goal
    clock, train, ranks = session.clock, session.corpus.train, session.ranks
    dtype = session.speeds.step_type(cost * recipe.batch_tokens // ranks.count)
    gradients = Gradients(network, loss, recipe.batch_tokens // ranks.count, dtype, ranks)
    seconds_a_token = OPERATIONS_PER_WEIGHT_AND_TOKEN * cost / session.speeds.rates[dtype]
    optimizer = Optimizer(network, recipe.weight_decay, dtype)
    weights = [weight.detach() for weight in network.parameters()]
    average, best = copy.deepcopy(weights), copy.deepcopy(weights)
    tensors = [*weights, *average, *best, *optimizer.state]

    def validate() -> float:
        current = copy.deepcopy(weights)
        assign(weights, average)
        network.eval()
        bits, extra = (
            mean_bits(each, session.corpus.valid, ranks) if each else 0 for each in (loss, penalty)
        )
        if bits + extra < course.best_bits:
            course.best_bits = bits + extra
            assign(best, average)
        assign(weights, current)
        course.validated_done = course.done
        return bits

    def report() -> None:
        figures = f"{min(course.done, 1):4.0%}  epoch {course.tokens / len(train.tokens):5.1f}"
        figures += f"  validation loss {validate():.3f} bits"
        session.progress.say(f"{name:<16} {figures}  {session.progress.time_left()}")

    if name in session.fits:
        session.fits[name].restore(tensors)
        course = session.fits[name].course
    else:
        course = Course(int(session.rng.integers(2**63)), clock.elapsed, deadline - clock.started)
        validate()
        course.plan_validations(recipe.validations, clock.elapsed - course.start)
    session.fits[name] = Fit(course, tensors)

    shuffling = np.random.default_rng(course.seed)
    order = batches(train, recipe.batch_tokens, shuffling, course.steps, session.corpus.weights)
    while course.done < 1:
        yield
        if session.interrupted.is_set():
            break
        batch, done = next(order), course.done
        gradients.find(batch, np.random.default_rng([course.seed, course.steps, ranks.own]))
        optimizer.step(recipe.rate * min(0.1 + done / WARM_UP, 1 - (1 - recipe.last_rate) * done))
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight, AVERAGING / (AVERAGING + course.steps))
        course.count(len(batch.tokens), recipe.tokens, clock.elapsed)
        course.ideal_seconds = course.tokens * seconds_a_token
        if course.validation_due:
            report()
    if course.done > course.validated_done:
        report()
    course.finished = True
    session.fits[name] = Fit(course, [weight.half() for weight in best])
