"""The Euler sampler: every row of a pass moves to its own next jump."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.denoiser import Denoise, Denoiser, Source
from jumpflow.models.draw import draw
from jumpflow.models.layout import upload
from jumpflow.models.openings import OpeningBook, affordable_turns
from jumpflow.models.plan import Plan, Turn, make_plan
from jumpflow.models.randomness import Keys
from jumpflow.models.sequences import Ints, Sequences, cut_by_length, starts_of


@dataclass(frozen=True)
class Options:
    steps: int
    temperature: float = 1.0
    top_p: float = 1.0


@dataclass(eq=False)
class Run:
    """Some rows on their way from noise to data. It can pause between any two passes."""

    plan: Plan
    options: Options
    rows: Ints  # which of the request's samples these are
    tokens: Tensor  # on the device
    turns_taken: int = 0

    @property
    def done(self) -> bool:
        return self.turns_taken == len(self.plan.turns)

    @property
    def turn(self) -> Turn:
        return self.plan.turns[self.turns_taken]

    @property
    def footprint(self) -> tuple[int, int, int]:
        """The tokens, rows and width of its next pass."""
        turn = self.turn
        return turn.tokens, len(turn.lengths), self.plan.width

    def write(self, samples: Sequences) -> None:
        samples.tokens[samples.places(self.rows)] = self.tokens.cpu().numpy()


def jump(denoise: Denoise, runs: Sequence[Run]) -> None:
    """Take every run's next turn in one pass. If the pass fails, no run has changed."""
    sizes, lengths, times, places, uniforms = zip(*(run.turn for run in runs), strict=True)
    jumps = [len(each) for each in places]
    wanted = np.concatenate(places) + starts_of(np.array(sizes)).repeat(jumps)
    if len(wanted):
        states = [run.tokens[:size] for run, size in zip(runs, sizes, strict=True)]
        tokens = torch.cat(states)
        logits = denoise(tokens, np.concatenate(lengths), np.concatenate(times), wanted)
        knobs = np.array([(run.options.temperature, run.options.top_p) for run in runs]).repeat(jumps, 0)
        tokens[upload(wanted, tokens.device)] = draw(logits, np.concatenate(uniforms), *knobs.T)
        torch.split_with_sizes_copy(tokens, sizes, out=states)
    for run in runs:
        run.turns_taken += 1


@dataclass(frozen=True)
class Sampler:
    denoise: Denoise
    source: Source
    vocab: int
    device: torch.device
    book: OpeningBook | None = None

    @classmethod
    def of(cls, denoiser: Denoiser, denoise: Denoise | None = None) -> Self:
        """`denoise` is a way to run this denoiser; by default, packed."""
        network, denoise = denoiser.transformer, denoise or denoiser.packed
        vocab, device = network.vocab, network.head.device
        turns = affordable_turns(vocab, network.max_length, network.cost) if denoiser.source == "mask" else 0
        book = OpeningBook(denoise, vocab, network.max_length, turns, device) if turns else None
        return cls(denoise, denoiser.source, vocab, device, book)

    def runs(self, keys: Keys, lengths: Ints, options: Options, tokens: int) -> Iterator[Run]:
        """Cut samples into runs of at most `tokens`. Each is planned only when it is asked for."""
        for rows in cut_by_length(lengths, tokens):
            plan = make_plan(keys[rows], lengths[rows], options.steps, self.source, self.vocab)
            yield Run(plan, options, rows[plan.order], upload(plan.noise, self.device))

    @torch.inference_mode()
    def advance(self, runs: Sequence[Run]) -> None:
        """At most one pass of the network, after any turns that the book knows."""
        if self.book:
            for turn in range(self.book.turns):
                if opening := [run for run in runs if run.turns_taken == turn and not run.done]:
                    jump(self.book, opening)
        if unfinished := [run for run in runs if not run.done]:
            jump(self.denoise, unfinished)

    def sample(self, keys: Keys, lengths: Ints, options: Options, tokens: int = 1024) -> Sequences:
        """A sample for each key, with no scheduler: one run after another."""
        samples = Sequences(np.empty(lengths.sum(), np.int64), lengths)
        for run in self.runs(keys, lengths, options, tokens):
            while not run.done:
                self.advance([run])
            run.write(samples)
        return samples
