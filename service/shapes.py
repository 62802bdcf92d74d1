"""What is drawn before a sample's tokens: its length and, for a labelled flow, its label."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jumpflow.models.infilling import links_for, posterior, probe_lengths
from jumpflow.models.lengths import draw_with_labels
from jumpflow.models.mixture import under_each_label
from jumpflow.models.randomness import Keys, uniforms
from jumpflow.models.sequences import Ints, Sequences, rows_of
from jumpflow.models.steering import given_tokens
from jumpflow.models.tokenizer import BLANK
from jumpflow.service.checks import check_limit
from jumpflow.service.order import Order
from jumpflow.service.ticket import Ticket


@dataclass
class Shapes:
    """Their law is the training data's, until `condition` weighs in the order's prefix and suffix."""

    ticket: Ticket
    order: Order

    def __post_init__(self) -> None:
        model, order = self.ticket.served.model, self.order
        # The flow is the mixture of its labels' laws. The denoiser has learnt to do without a label.
        self.draws_labels = order.method == "flow" and order.label is None and bool(model.labels)
        self.least = max(1, len(order.options.prefix) + len(order.options.suffix))
        self.needs_network = order.options.given > 0 and (self.draws_labels or not order.length)
        if self.draws_labels:
            self.law = model.labels_and_lengths
        else:
            self.law = model.lengths.given(order.label, order.options.guidance).probabilities[None]

    def draw(self, keys: Keys) -> tuple[Ints, Ints | None]:
        """Lengths and labels. Before `condition`, lengths that are too short for what is given are raised."""
        length, label = self.order.length, self.order.label
        labels, lengths = draw_with_labels(
            self.law[:, length - 1, None] if length else self.law, uniforms(keys)
        )
        lengths = np.full(len(keys), length) if length else np.maximum(lengths, self.least)
        return lengths, labels if self.draws_labels else None if label is None else np.full(len(keys), label)

    @cached_property
    def probes(self) -> Ints:
        length = self.order.length
        return np.array([length]) if length else probe_lengths(self.law.sum(0), self.least)

    @property
    def copies(self) -> int:
        """Of each probe: one for each of the flow's labels, or for each link of the denoiser's chain."""
        return len(self.law) if self.order.method == "flow" else links_for(self.order.options.given)

    def cost(self) -> float:
        """Of `condition`."""
        if not self.needs_network:
            return 0
        served, tokens = self.ticket.served, self.copies * int(self.probes.sum())
        field = "prefix and suffix (the tokens needed to choose a length; give a length)"
        check_limit(field, tokens, self.ticket.limits.max_tokens, "too_large")
        return tokens * (served.scoring if self.order.method == "flow" else served.chaining).token_cost

    async def condition(self) -> None:
        order, by_flow = self.order, self.order.method == "flow"
        given = given_tokens(self.probes, order.options.prefix, order.options.suffix)
        # A flow that takes a prefix reads from the left, so it does not matter what follows.
        rows = under_each_label(Sequences(given.clip(0) if by_flow else given, self.probes), self.copies)
        links = None if by_flow else rows.labels
        if not self.draws_labels:
            rows = replace(rows, labels=None if order.label is None else np.full(len(rows), order.label))
        job, terms = self.ticket.served.score_job(rows, links)
        await self.ticket.run(job)
        terms = np.where(np.tile(given != BLANK, self.copies), terms, 0)
        evidence = np.bincount(rows_of(rows.lengths), terms).astype(np.float64).reshape(self.copies, -1)
        self.law = posterior(self.law, self.probes, evidence if by_flow else evidence.sum(0, keepdims=True))
