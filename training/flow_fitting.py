"""Training the flow: a base alone, then a base under layers, keeping whichever validates better."""

import copy
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jumpflow.models.flow import Flow, Layer
from jumpflow.models.layout import Layout, upload
from jumpflow.models.sequences import Sequences
from jumpflow.models.stages import StageNetwork
from jumpflow.training.fit import Loss, Session, fit
from jumpflow.training.recipe import Recipe, choose_recipe
from jumpflow.training.straight_through import negative_loglik

Base = Literal["autoregressive", "factorized"]

EPOCHS = 11


def prediction_loss(
    network: StageNetwork, above: Sequence[Layer], batch: Sequences, rng: np.random.Generator
) -> tuple[Tensor, int]:
    """The network's cross-entropy on the tokens that reach it through the layers above, which stay fixed."""
    device = network.transformer.head.device
    tokens, layout = upload(batch.tokens, device), Layout.packed(batch.lengths, device)
    with torch.no_grad():
        for layer in above:
            tokens = (tokens - layer.conditioner(tokens, layout).argmax(-1)) % network.vocab
    return F.cross_entropy(network(tokens, layout), tokens, reduction="sum"), len(tokens)


def straight_through_loss(flow: Flow, batch: Sequences, rng: np.random.Generator) -> tuple[Tensor, int]:
    flow.stack.eval()  # dropout in a layer would change the bijection from one step to the next
    layout = Layout.packed(batch.lengths, flow.device)
    return negative_loglik(flow, upload(batch.tokens, flow.device), layout), len(batch.tokens)


@dataclass
class Phases:
    """Shares out the time until a deadline. What one phase leaves unused goes to those after it."""

    recipe: Recipe
    deadline: float
    session: Session
    left: float = 1.0

    def run(
        self, name: str, network: nn.Module, loss: Loss, cost: int, share: float, rate: float = 1.0
    ) -> Generator[None, None, float]:
        now = time.monotonic()
        until = now + (self.deadline - now) * share / max(self.left, share)
        self.left -= share
        # A phase with half of the time or more may run the recipe's full course.
        course = min(1, 2 * share)
        recipe = replace(
            self.recipe,
            tokens=self.recipe.tokens * course,
            rate=self.recipe.rate * rate,
            validations=max(2, round(self.recipe.validations * course)),
        )
        return fit(name, network, loss, cost, recipe, until, self.session)

    def predict(
        self, name: str, network: StageNetwork, above: Sequence[Layer], share: float
    ) -> Generator[None, None, float]:
        return self.run(
            name, network, partial(prediction_loss, network, above), network.transformer.cost, share
        )


def train_flow(
    base: Base, layers: int | None, operations: float, deadline: float, session: Session
) -> Generator[None, None, tuple[Flow, Flow]]:
    """Return the flow to keep, and the base alone to measure its layers against."""
    corpus, strong = session.corpus, base == "autoregressive"
    recipe = choose_recipe(corpus, operations, EPOCHS)
    session.progress.say(f"Flow: {recipe}")
    phases = Phases(recipe, deadline, session)

    def network(stages: int, reverse: bool = False) -> StageNetwork:
        shape = len(corpus.tokenizer), corpus.max_length
        return StageNetwork(recipe.size, *shape, stages, reverse, recipe.dropout).to(session.device)

    # Layers seldom help a strong base, so unless they were asked for they get only a short trial.
    share = 1.0 if layers == 0 else 0.1 if not strong else 0.88 if layers is None else 0.3
    alone = Flow(network(corpus.max_length if strong else 1))
    alone_bits = yield from phases.predict("base", alone.base, [], share)
    if layers == 0 or (layers is None and session.interrupted.is_set()):
        return alone, alone

    count, rest = layers or 1, 1 - share
    for_layers, for_base = (0.35, 0.5) if strong else (0.7, 0.15)
    stack: list[Layer] = []
    for index in range(count):
        # Directions alternate. A left-to-right layer adds nothing next to a left-to-right base.
        reverse = (count - index if strong else index) % 2 == 1
        conditioner = network(corpus.max_length, reverse)
        yield from phases.predict(f"layer {index + 1}", conditioner, stack, rest * for_layers / count)
        stack.append(Layer(conditioner))
    flow = Flow(copy.deepcopy(alone.base), stack)
    yield from phases.predict("base with layers", flow.base, stack, rest * for_base)
    loss = partial(straight_through_loss, flow)
    bits = yield from phases.run("straight-through", flow, loss, flow.cost, phases.left, rate=0.03)
    # Each layer is one more pass for every score, so it has to win by more than noise.
    return flow if layers or bits < alone_bits - 0.01 else alone, alone
