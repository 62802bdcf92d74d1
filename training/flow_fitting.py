"""Training the flow: a base alone, then a base under layers, keeping whichever validates better."""

import copy
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from jumpflow.models.flow import Flow
from jumpflow.models.layers import LAYERS, Layer
from jumpflow.models.layout import Layout, upload
from jumpflow.models.sequences import Sequences
from jumpflow.models.stages import Order, StageNetwork
from jumpflow.models.transformer import Size
from jumpflow.training.confusion import confusion
from jumpflow.training.counting import count_ngrams
from jumpflow.training.fit import Goal, Session, batches, fit
from jumpflow.training.flow_choices import TEMPERATURE, FlowChoices
from jumpflow.training.gradients import Loss
from jumpflow.training.inheriting import inherit
from jumpflow.training.recipe import Recipe, choose_recipe
from jumpflow.training.straight_through import negative_loglik

EPOCHS = 11


def arriving(network: StageNetwork, above: Sequence[Layer], batch: Sequences) -> tuple[Tensor, Layout]:
    """The tokens that reach a network through the layers above it, which stay fixed."""
    device = network.transformer.head.device
    tokens, layout = upload(batch.tokens, device), Layout.packed(batch.lengths, device, batch.labels)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):  # rounding would change the bijection
        for layer in above:
            tokens = layer.encode(layer.conditioner(tokens, layout), tokens)
    return tokens, layout


def start_from_frequencies(network: StageNetwork, above: Sequence[Layer], session: Session) -> None:
    """They are most of what a factorized base can learn, and gradient steps are slow to find them."""
    tokens, _ = arriving(network, above, next(batches(session.corpus.train, 4096, session.rng)))
    network.transformer.head.data.zero_()
    network.transformer.head_bias.data.copy_(tokens.bincount(minlength=network.vocab).log1p())


def prediction_loss(
    network: StageNetwork, above: Sequence[Layer], batch: Sequences, rng: np.random.Generator
) -> tuple[Tensor, int]:
    tokens, layout = arriving(network, above, batch)
    return F.cross_entropy(network(tokens, layout)[:, : network.vocab], tokens, reduction="sum"), len(tokens)


def straight_through_loss(
    flow: Flow, choices: FlowChoices, batch: Sequences, rng: np.random.Generator
) -> tuple[Tensor, int]:
    flow.stack.eval()  # dropout in a layer would change the bijection from one step to the next
    tokens, layout = (
        upload(batch.tokens, flow.device),
        Layout.packed(batch.lengths, flow.device, batch.labels),
    )
    temperature, gumbel = choices.temperature or TEMPERATURE, choices.gumbel and flow.training
    with torch.autocast(flow.device.type, enabled=False):  # and so would rounding
        return negative_loglik(flow, tokens, layout, temperature, gumbel), len(tokens)


@dataclass
class Phases:
    """Shares out the time until a deadline. What one phase leaves unused goes to those after it."""

    recipe: Recipe
    deadline: float
    session: Session
    left: float = 1.0

    def run(self, goal: Goal, share: float, rate: float = 1.0) -> Generator[None, None, float]:
        now = self.session.clock.now()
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
        return fit(goal, recipe, until, self.session)

    def predict(
        self,
        name: str,
        network: StageNetwork,
        above: Sequence[Layer],
        share: float,
        penalty: Loss | None = None,
    ) -> Generator[None, None, float]:
        if network.order.stages == 1:
            start_from_frequencies(network, above, self.session)
        loss = partial(prediction_loss, network, above)
        return self.run(Goal(name, network, loss, network.transformer.cost, penalty), share)

    def penalty(self, flow: Flow) -> Loss | None:
        labels = len(self.session.corpus.labels)
        return partial(confusion, flow, labels) if labels > 1 else None


def new_network(order: Order, recipe: Recipe, session: Session, outputs: int | None = None) -> StageNetwork:
    vocab, max_length = len(session.corpus.tokenizer), session.corpus.max_length
    assert isinstance(recipe.size, Size)
    network = StageNetwork(
        recipe.size, vocab, max_length, order, recipe.dropout, outputs, len(session.corpus.labels)
    )
    # Logits past the vocabulary choose a scale. It starts at 1, with the rest near enough for a gradient.
    network.transformer.head.data[vocab:] = 0
    network.transformer.head_bias.data[vocab + 1 :] = -0.2
    return network.to(session.device)


def add_layers(
    alone: Flow, choices: FlowChoices, phases: Phases
) -> Generator[None, None, tuple[Flow, float]]:
    """A copy of the base under new layers, and its validation loss."""
    corpus, kind, rest = phases.session.corpus, LAYERS[choices.kind], phases.left
    outputs = kind.outputs(len(corpus.tokenizer))
    orders = choices.layer_orders(corpus.max_length)
    stack = [kind(new_network(order, phases.recipe, phases.session, outputs)) for order in orders]
    flow = Flow(copy.deepcopy(alone.base), stack)
    flow.base.ngrams = None  # they were counted on the data, which the layers hide from the base
    if choices.by_cross_entropy:
        for_layers = rest * (0.7 if choices.base == "factorized" else 0.35)
        for index, layer in enumerate(stack):
            yield from phases.predict(
                f"layer {index + 1}", layer.conditioner, stack[:index], for_layers / len(stack)
            )
        for_base = phases.left - rest * 0.15 * choices.by_straight_through
        bits = yield from phases.predict("base with layers", flow.base, stack, for_base, phases.penalty(flow))
    if choices.by_straight_through:
        loss, rate = partial(straight_through_loss, flow, choices), 0.03 if choices.by_cross_entropy else 0.3
        goal = Goal("straight-through", flow, loss, flow.cost, phases.penalty(flow))
        bits = yield from phases.run(goal, phases.left, rate)
    return flow, bits


def train_flow(
    choices: FlowChoices, operations: float, deadline: float, session: Session
) -> Generator[None, None, tuple[Flow, Flow]]:
    """Return the flow to keep, and the base alone to measure its layers against."""
    origin, layers = session.origin, choices.layers
    parent = origin.need_flow().base if origin and not origin.need_flow().layers else None
    if origin and not parent:
        session.progress.say(
            "The flow starts afresh: its layers are tied to the tokens that it was trained on."
        )
    recipe = choose_recipe(session.corpus, operations, EPOCHS, parent.transformer if parent else None)
    session.progress.say(f"Flow: {recipe}")
    phases = Phases(recipe, deadline, session)

    # Layers seldom help a strong base, so unless they were asked for they get only a short trial.
    share = 1.0 if layers == 0 else 0.1 if choices.base == "factorized" else 0.88 if layers is None else 0.3
    order = choices.base_order(session.corpus.max_length)
    alone = Flow(new_network(order, recipe, session))
    # With labels, counts lower the bits but blur what each label explains, and so classify worse.
    if choices.ngrams and recipe.ngrams and order.stages > 1 and not session.corpus.labels:
        alone.base.ngrams = count_ngrams(
            session.corpus.train, alone.base.vocab, recipe.size.width, session.device
        )
    if origin and parent:
        inherit(alone.base.cpu(), parent, session.corpus, origin)
        alone.to(session.device)
    alone_bits = yield from phases.predict("base", alone.base, [], share, phases.penalty(alone))
    if layers == 0 or (layers is None and session.interrupted.is_set()):
        return alone, alone
    flow, bits = yield from add_layers(alone, choices, phases)
    # Each layer is one more pass for every score, so it has to win by more than noise.
    return flow if layers or bits < alone_bits - 0.01 else alone, alone
