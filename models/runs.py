"""Samples on their way from noise to data: apart between passes, and laid end to end during one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.plan import NEVER, Plan
from jumpflow.models.randomness import Keys
from jumpflow.models.sequences import Ints, Sequences, rows_of, starts_of


@dataclass(frozen=True)
class Options:
    steps: int
    temperature: float = 1.0
    top_p: float = 1.0


class Run:
    """Some samples of one request, longest first. It can pause between any two passes."""

    plan: Plan  # these two are set when it starts
    tokens: Tensor  # on the device

    def __init__(self, rows: Ints, keys: Keys, lengths: Ints, options: Options) -> None:
        self.rows, self.keys, self.lengths, self.options = rows, keys, lengths, options
        sizes = lengths.tolist()
        self.footprint = sum(sizes), len(sizes), sizes[0]  # tokens, rows, width
        self.passes = 0  # summed over the rows
        self.started = self.done = False

    def write(self, samples: Sequences) -> None:
        samples.tokens[samples.places(self.rows)] = self.tokens.numpy(force=True)


class Crowd:
    """A working copy of several runs. They change only at `hand_back`, so a failed pass leaves them whole."""

    plan: Plan
    tokens: Tensor

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.sizes, self.rows = np.array([run.footprint[:2] for run in runs]).T  # of each run
        self.lengths = np.concatenate([run.lengths for run in runs])
        self.starts, self.row_of_token = starts_of(self.lengths), rows_of(self.lengths)
        options = [(run.options.steps, run.options.temperature, run.options.top_p) for run in runs]
        self.steps, self.temperatures, self.top_ps = np.array(options).repeat(self.rows, 0).T  # of each row
        self.passes = np.zeros(len(self.lengths), np.int64)

    def resume(self) -> None:
        due, keys = map(np.concatenate, zip(*(run.plan for run in self.runs), strict=True))
        self.plan, self.tokens = Plan(due, keys), torch.cat([run.tokens for run in self.runs])

    def hand_back(self) -> None:
        (due, keys), starts = self.plan, starts_of(self.sizes)
        parts = self.tokens.split_with_sizes(self.sizes.tolist())
        done = (np.minimum.reduceat(due, starts) == NEVER).tolist()
        passes = np.add.reduceat(self.passes, starts_of(self.rows)).tolist()
        for index, (run, start) in enumerate(zip(self.runs, starts.tolist(), strict=True)):
            own = slice(start, start + run.footprint[0])
            run.plan, run.tokens = Plan(due[own], keys[own]), parts[index]
            run.started, run.done = True, done[index]
            run.passes += passes[index]
