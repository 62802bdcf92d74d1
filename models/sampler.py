"""The Euler sampler: every row of a pass moves to its own next jump."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from jumpflow.models.denoiser import Denoise, Denoiser, Source
from jumpflow.models.draw import draw
from jumpflow.models.layout import upload
from jumpflow.models.openings import OpeningBook, affordable_depth
from jumpflow.models.plan import NEVER, Plan
from jumpflow.models.randomness import Keys
from jumpflow.models.runs import Crowd, Options, Run
from jumpflow.models.sequences import Ints, Sequences, cut_by_length


def cut_into_runs(keys: Keys, lengths: Ints, options: Options, tokens: int) -> Iterator[Run]:
    return (Run(rows, keys[rows], lengths[rows], options) for rows in cut_by_length(lengths, tokens))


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
        depth = affordable_depth(vocab, network.max_length, network.cost) if denoiser.source == "mask" else 0
        book = OpeningBook(denoise, vocab, network.max_length, depth, device) if depth else None
        return cls(denoise, denoiser.source, vocab, device, book)

    def sample(self, keys: Keys, lengths: Ints, options: Options, tokens: int = 1024) -> Sequences:
        """A sample for each key, with no scheduler: one run after another."""
        samples = Sequences(np.empty(lengths.sum(), np.int64), lengths)
        for run in cut_into_runs(keys, lengths, options, tokens):
            while not run.done:
                self.advance([run])
            run.write(samples)
        return samples

    @torch.inference_mode()
    def advance(self, runs: Sequence[Run]) -> None:
        """One pass of the network for all the runs."""
        if fresh := [run for run in runs if not run.started]:
            self._start(Crowd(fresh))
        crowd = Crowd(runs)
        crowd.resume()
        self._jump(crowd, self.denoise)
        crowd.hand_back()

    def _start(self, crowd: Crowd) -> None:
        """From noise, and through the jumps that the book knows."""
        crowd.plan = Plan.of(np.concatenate([run.keys for run in crowd.runs]), crowd.lengths, crowd.steps)
        crowd.tokens = upload(crowd.plan.noise(self.source, self.vocab), self.device)
        if book := self.book:
            for _ in range(book.depth):
                revealed = np.add.reduceat(crowd.plan.due == NEVER, crowd.starts, dtype=np.int64)
                self._jump(crowd, book, revealed < book.depth)
        crowd.hand_back()

    def _jump(self, crowd: Crowd, denoise: Denoise, allowed: NDArray[np.bool_] | bool = True) -> None:
        """Euler's step, for each row at the next step where one of its positions jumps."""
        due, row = crowd.plan.due, crowd.row_of_token
        step = np.minimum.reduceat(due, crowd.starts)
        moving = (step != NEVER) & allowed
        (shown,) = moving[row].nonzero()  # the tokens of those rows
        if not len(shown):
            return
        (wanted,) = (due == step[row])[shown].nonzero()
        places, tokens = shown[wanted], crowd.tokens
        if len(shown) < len(due):
            tokens = tokens.index_select(0, upload(shown, self.device))
        logits = denoise(tokens, crowd.lengths[moving], (step / crowd.steps)[moving], wanted)

        jumping = row[places]
        numbers = crowd.plan.take(places, crowd.steps[jumping], self.source)
        drawn = draw(logits, numbers, crowd.temperatures[jumping], crowd.top_ps[jumping])
        crowd.tokens.index_copy_(0, upload(places, self.device), drawn)
        crowd.passes += moving
