"""One long sample from a parallel flow, against an autoregressive one with and without its cache."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from benchmarks.figures import Figure, milliseconds, ratios, timed
from jumpflow.models.flow import Flow
from jumpflow.models.flow_sampler import FlowSampler
from jumpflow.models.layout import Layout
from jumpflow.models.randomness import sample_keys
from jumpflow.models.runs import Options

LENGTH = 288


def cached(flow: Flow) -> None:
    FlowSampler(flow).sample(sample_keys(0, 1), np.array([LENGTH]), Options())


@torch.inference_mode()
def uncached(flow: Flow, whole_row: bool) -> None:
    """A pass for each token of a left-to-right base, over the whole row or over the tokens so far."""
    tokens = torch.zeros(LENGTH, dtype=torch.int64)
    for position in range(LENGTH):
        seen = LENGTH if whole_row else position + 1
        layout = Layout.packed(np.array([seen]), flow.device)
        logits = flow.base(tokens[:seen], replace(layout, remaining=LENGTH - 1 - layout.position))
        tokens[position] = torch.multinomial(logits[position].softmax(-1), 1)


def speed_ups(name: str, parallel: Flow, serial: Flow, rounds: int = 7) -> Iterator[Figure]:
    rivals = {
        "with its cache": (lambda: cached(serial), 8),
        "without": (lambda: uncached(serial, whole_row=True), 100),
        "without, on the tokens so far alone": (lambda: uncached(serial, whole_row=False), None),
    }
    for rival, (work, goal) in rivals.items():
        pairs = [(timed(work), timed(lambda: cached(parallel))) for _ in range(rounds + 1)]
        theirs, ours = zip(*pairs[1:], strict=True)
        what = f"{name}: one sample of {LENGTH}, against the autoregressive flow {rival}"
        detail = f"{milliseconds(ours)} against {milliseconds(theirs)}"
        yield Figure(what, ratios(theirs, ours), at_least=goal, detail=detail)
