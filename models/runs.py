"""Samples on their way from noise to data: apart between passes, and laid end to end during one."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.plan import NEVER, Plan
from jumpflow.models.randomness import Keys
from jumpflow.models.sequences import Ints, Sequences, cut_by_length, join_labels, rows_of, starts_of
from jumpflow.models.steering import Barred, given_tokens, without_barred, without_excluded
from jumpflow.models.tokenizer import BLANK


class Options(NamedTuple):
    steps: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    corrector: float = 0.0
    by_confidence: bool = False
    guidance: float = 1.0
    prefix: Sequence[int] = ()  # a template is a prefix with blanks, and as long as its rows
    suffix: Sequence[int] = ()
    excluded: Ints | None = None
    barred: Barred | None = None

    @property
    def copies(self) -> int:
        """How often a row is in each of its passes."""
        return 1 if self.guidance == 1 else 2

    @property
    def given(self) -> int:
        """The tokens of a row that are not drawn."""
        return len(self.prefix) - self.prefix.count(BLANK) + len(self.suffix)


NUMBERS = slice(Options._fields.index("prefix"))  # the options that a crowd has for each row


class Run:
    """Some samples of one request, longest first. It can pause between any two passes."""

    # Set when it starts:
    tokens: Tensor  # on the device
    plan: Plan  # by the Euler sampler
    network: int  # by the flow's sampler, as are the next two
    stage: int
    cache: Tensor

    def __init__(
        self,
        rows: Ints,
        keys: Keys,
        lengths: Ints,
        options: Options,
        labels: Ints | None,
        watch: Callable[["Run"], None] | None,
    ) -> None:
        self.rows, self.keys, self.lengths, self.options, self.labels = rows, keys, lengths, options, labels
        self.watch = watch  # to be called after each pass
        sizes = lengths.tolist()
        self.size, self.width = sum(sizes), sizes[0]
        self.footprint = options.copies * self.size, options.copies * len(sizes), self.width
        self.passes = 0  # summed over the rows
        self.started = self.done = False

    @property
    def given(self) -> Ints:
        return given_tokens(self.lengths, self.options.prefix, self.options.suffix)

    def write(self, samples: Sequences) -> None:
        tokens = self.tokens.numpy(force=True)
        if self.options.prefix or self.options.suffix:  # the sampler may have marked them
            tokens = np.where((given := self.given) == BLANK, tokens, given)
        samples.tokens[samples.places(self.rows)] = tokens


def cut_into_runs(
    keys: Keys,
    lengths: Ints,
    options: Options,
    tokens: int,
    labels: Ints | None = None,
    watch: Callable[[Run], None] | None = None,
) -> Iterator[Run]:
    for rows in cut_by_length(lengths, tokens // options.copies):
        yield Run(rows, keys[rows], lengths[rows], options, None if labels is None else labels[rows], watch)


def run_through(
    advance: Callable[[Sequence[Run]], None],
    keys: Keys,
    lengths: Ints,
    options: Options,
    tokens: int,
    labels: Ints | None,
) -> Sequences:
    """A sample for each key, with no scheduler: one run after another."""
    samples = Sequences(np.empty(lengths.sum(), np.int64), lengths, labels)
    for run in cut_into_runs(keys, lengths, options, tokens, labels):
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
        self.sizes, self.rows = np.array([(run.size, len(run.rows)) for run in runs]).T  # of each run
        self.lengths = np.concatenate([run.lengths for run in runs])
        self.starts, self.row_of_token = starts_of(self.lengths), rows_of(self.lengths)
        options = np.array([run.options[NUMBERS] for run in runs]).repeat(self.rows, 0).T  # of each row
        self.steps, self.temperatures, self.top_ps, self.correctors, by_confidence, self.guidances = options
        self.confident = by_confidence > 0
        self.any_corrector, self.any_confident = self.correctors.any(), self.confident.any()
        self.labels = join_labels([run.labels for run in runs], self.rows.tolist())
        self.passes = np.zeros(len(self.lengths), np.int64)

    @cached_property
    def given(self) -> Ints | None:
        """For each token, the one that its request gave or BLANK. None: all are blank."""
        if not any(run.options.prefix or run.options.suffix for run in self.runs):
            return None
        return np.concatenate([run.given for run in self.runs])

    def restrict(self, logits: Tensor, places: Ints) -> Tensor:
        """Take from the logits at these places the tokens that their requests exclude or bar."""
        excluded = [run.options.excluded for run in self.runs]
        if any(each is not None for each in excluded):
            logits = without_excluded(logits, excluded, rows_of(self.sizes)[places])
        if any(run.options.barred for run in self.runs):
            logits = without_barred(logits, [run.options.barred for run in self.runs], *self._whose(places))
        return logits

    def _whose(self, places: Ints) -> tuple[Ints, Ints]:
        """Each place's run, and its position in its row."""
        return rows_of(self.sizes)[places], places - self.starts[self.row_of_token[places]]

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
            own = slice(start, start + run.size)
            run.plan, run.tokens = Plan(due[own], keys[own], back[own]), parts[index]
            run.started, run.done = True, done[index]
            run.passes += passes[index]
