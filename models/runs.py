"""Samples on their way from noise to data: apart between passes, and laid end to end during one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.plan import NEVER, Plan
from jumpflow.models.randomness import Keys
from jumpflow.models.sequences import Ints, Sequences, cut_by_length, rows_of, starts_of


class Options(NamedTuple):
    steps: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    corrector: float = 0.0
    by_confidence: bool = False


class Run:
    """Some samples of one request, longest first. It can pause between any two passes."""

    # Set when it starts:
    tokens: Tensor  # on the device
    plan: Plan  # by the Euler sampler
    network: int  # by the flow's sampler, as are the next two
    stage: int
    cache: Tensor

    def __init__(self, rows: Ints, keys: Keys, lengths: Ints, options: Options) -> None:
        self.rows, self.keys, self.lengths, self.options = rows, keys, lengths, options
        sizes = lengths.tolist()
        self.footprint = sum(sizes), len(sizes), sizes[0]  # tokens, rows, width
        self.passes = 0  # summed over the rows
        self.started = self.done = False

    def write(self, samples: Sequences) -> None:
        samples.tokens[samples.places(self.rows)] = self.tokens.numpy(force=True)


def cut_into_runs(keys: Keys, lengths: Ints, options: Options, tokens: int) -> Iterator[Run]:
    return (Run(rows, keys[rows], lengths[rows], options) for rows in cut_by_length(lengths, tokens))


def run_through(
    advance: Callable[[Sequence[Run]], None], keys: Keys, lengths: Ints, options: Options, tokens: int
) -> Sequences:
    """A sample for each key, with no scheduler: one run after another."""
    samples = Sequences(np.empty(lengths.sum(), np.int64), lengths)
    for run in cut_into_runs(keys, lengths, options, tokens):
        while not run.done:
            advance([run])
        run.write(samples)
    return samples


class Crowd:
    """A working copy of several runs. They change only at the end, so a failed pass leaves them whole."""

    plan: Plan
    tokens: Tensor

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.sizes, self.rows = np.array([run.footprint[:2] for run in runs]).T  # of each run
        self.lengths = np.concatenate([run.lengths for run in runs])
        self.starts, self.row_of_token = starts_of(self.lengths), rows_of(self.lengths)
        options = np.array([(*run.options,) for run in runs]).repeat(self.rows, 0).T  # of each row
        self.steps, self.temperatures, self.top_ps, self.correctors, by_confidence = options
        self.confident = by_confidence > 0
        self.any_corrector, self.any_confident = self.correctors.any(), self.confident.any()
        self.passes = np.zeros(len(self.lengths), np.int64)

    @property
    def keys(self) -> Keys:
        return np.concatenate([run.keys for run in self.runs])

    def resume(self) -> None:
        due, keys, back = map(np.concatenate, zip(*(run.plan for run in self.runs), strict=True))
        self.plan, self.tokens = Plan(due, keys, back), torch.cat([run.tokens for run in self.runs])

    def hand_back(self) -> None:
        (due, keys, back), starts = self.plan, starts_of(self.sizes)
        parts = self.tokens.split_with_sizes(self.sizes.tolist())
        done = (np.minimum.reduceat(due, starts) == NEVER).tolist()
        passes = np.add.reduceat(self.passes, starts_of(self.rows)).tolist()
        for index, (run, start) in enumerate(zip(self.runs, starts.tolist(), strict=True)):
            own = slice(start, start + run.footprint[0])
            run.plan, run.tokens = Plan(due[own], keys[own], back[own]), parts[index]
            run.started, run.done = True, done[index]
            run.passes += passes[index]
