"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from threading import Event

import numpy as np
import torch
from torch import Tensor, nn

from jumpflow.models.sequences import Sequences, cut_by_length
from jumpflow.training.corpus import Corpus
from jumpflow.training.muon import Optimizer
from jumpflow.training.precision import Speeds
from jumpflow.training.progress import Progress
from jumpflow.training.recipe import OPERATIONS_PER_WEIGHT_AND_TOKEN, Recipe

# A batch and a source of noise -> the loss in nats summed over tokens, and how many those are.
Loss = Callable[[Sequences, np.random.Generator], tuple[Tensor, int]]

WARM_UP = 0.03
AVERAGING = 10  # the running average reaches back over about a tenth of the steps so far


@dataclass
class Session:
    """What the networks of one checkpoint share while they train."""

    corpus: Corpus
    device: torch.device
    rng: np.random.Generator
    progress: Progress
    speeds: Speeds
    interrupted: Event = field(default_factory=Event)
    tokens: int = 0
    ideal_seconds: float = 0  # for the steps so far, at the matrix-multiply rate


def mean_bits(loss: Loss, data: Sequences) -> float:
    """The loss in bits for each predicted token, under the same noise every time."""
    rng = np.random.default_rng(0)
    with torch.no_grad():
        parts = [loss(data.take(rows), rng) for rows in cut_by_length(data.lengths, 2048)]
    return sum(float(nats) for nats, _ in parts) / sum(count for _, count in parts) / math.log(2)


def batches(data: Sequences, tokens: int, rng: np.random.Generator) -> Iterator[Sequences]:
    """Shuffled batches of about this many tokens, without end."""
    count = int(np.clip(round(len(data.tokens) / tokens), 1, len(data)))
    while True:
        yield from map(data.take, np.array_split(rng.permutation(len(data)), count))


def assign(weights: list[Tensor], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)


def fit(
    name: str, network: nn.Module, loss: Loss, cost: int, recipe: Recipe, deadline: float, session: Session
) -> Generator[None, None, float]:
    """Train until the deadline or the recipe's end, yielding after each step. Return the best validation.

    What is validated is a running average of the weights. The network is left with the best of those,
    rounded to float16, which halves a checkpoint.
    """
    dtype = session.speeds.step_type(cost * recipe.batch_tokens)
    optimizer = Optimizer(network, recipe.weight_decay, dtype)
    weights = [weight.detach() for weight in network.parameters()]
    average = copy.deepcopy(weights)
    best, best_weights = math.inf, copy.deepcopy(weights)

    def validate() -> float:
        nonlocal best, best_weights
        current = copy.deepcopy(weights)
        assign(weights, average)
        network.eval()
        if (bits := mean_bits(loss, session.corpus.valid)) < best:
            best, best_weights = bits, copy.deepcopy(average)
        assign(weights, current)
        return bits

    started = time.monotonic()
    validate()
    deadline -= time.monotonic() - started  # leave time for the last validation
    seen, validations, done = 0, 0, 0.0
    for step, batch in enumerate(batches(session.corpus.train, recipe.batch_tokens, session.rng)):
        if done >= 1 or session.interrupted.is_set():
            break
        network.train().zero_grad()
        # Rows of like length go together, so that attention pads little.
        for rows in cut_by_length(batch.lengths, recipe.batch_tokens):
            with torch.autocast(session.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                nats, _ = loss(batch.take(rows), session.rng)
            (nats / len(batch.tokens)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step(recipe.rate * min(0.1 + done / WARM_UP, 1 - (1 - recipe.last_rate) * done))
        for mean, weight in zip(average, weights, strict=True):
            mean.lerp_(weight, AVERAGING / (AVERAGING + step))
        seen += len(batch.tokens)
        session.tokens += len(batch.tokens)
        operations = OPERATIONS_PER_WEIGHT_AND_TOKEN * cost * len(batch.tokens)
        session.ideal_seconds += operations / session.speeds.rates[dtype]
        done = max(seen / recipe.tokens, (time.monotonic() - started) / max(deadline - started, 1e-9))
        yield
        if int(done * recipe.validations) > validations or session.interrupted.is_set():
            validations, epochs = int(done * recipe.validations), seen / len(session.corpus.train.tokens)
            figures = f"{min(done, 1):4.0%}  epoch {epochs:5.1f}  validation loss {validate():.3f} bits"
            session.progress.say(f"{name:<16} {figures}  {session.progress.time_left()}")
    assign(weights, [weight.half() for weight in best_weights])
    network.eval().zero_grad()
    return best
