"""The Euler sampler: every row of a pass moves to its own next jump."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from jumpflow.models.confidence import from_either_end, surest_first
from jumpflow.models.corrector import corrector_for
from jumpflow.models.denoiser import Denoise, Denoiser, Source, as_given
from jumpflow.models.draw import draw
from jumpflow.models.layout import upload
from jumpflow.models.openings import OpeningBook, affordable_depth
from jumpflow.models.plan import NEVER, SHUFFLE, Plan, noise
from jumpflow.models.randomness import Keys, fork, uniforms
from jumpflow.models.runs import Crowd, Options, Run, run_through
from jumpflow.models.schedules import LINEAR, Schedule
from jumpflow.models.sequences import Bools, Floats, Ints, Sequences
from jumpflow.models.steering import guided
from jumpflow.models.tokenizer import BLANK


@dataclass(frozen=True)
class Sampler:
    denoise: Denoise
    source: Source
    vocab: int
    device: torch.device
    book: OpeningBook | None = None
    schedule: Schedule = LINEAR

    @classmethod
    def of(cls, denoiser: Denoiser, denoise: Denoise | None = None) -> Self:
        """`denoise` is a way to run this denoiser; by default, packed."""
        network, denoise = denoiser.transformer, denoise or denoiser.packed
        vocab, device = network.vocab, network.head.device
        depth = affordable_depth(vocab, network.max_length, network.cost) if denoiser.source == "mask" else 0
        book = OpeningBook(denoise, vocab, network.max_length, depth, device) if depth else None
        return cls(denoise, denoiser.source, vocab, device, book, denoiser.schedule)

    def sample(
        self, keys: Keys, lengths: Ints, options: Options, tokens: int = 1024, labels: Ints | None = None
    ) -> Sequences:
        return run_through(self.advance, keys, lengths, options, tokens, labels)

    def draft(self, run: Run) -> Callable[[], Ints]:
        """The run's present tokens, to be read later: `vocab` where there is none yet."""
        tokens = run.tokens
        return lambda: tokens.numpy(force=True) % (self.vocab + 1)

    @torch.inference_mode()
    def advance(self, runs: Sequence[Run]) -> None:
        """One pass of the network for all the runs."""
        if fresh := [run for run in runs if not run.started]:
            self._start(Crowd(fresh))
        crowd = Crowd(runs)
        crowd.resume()
        while crowd.any_corrector and (rows := only_going_back(crowd)).any():
            self._jump(crowd, self._no_network, rows)
        crowd.passes += self._jump(crowd, self.denoise)
        crowd.hand_back()

    def _start(self, crowd: Crowd) -> None:
        """From noise, and through the jumps that the book knows."""
        plan = crowd.plan = Plan.of(crowd.keys, crowd.lengths, crowd.steps, self.schedule)
        tokens = plan.start(self.source, self.vocab)
        if crowd.any_corrector:
            self._replan(crowd, np.arange(len(tokens)), np.zeros(len(tokens), np.int64))
        if crowd.given is not None:  # a given token has no jump, so nothing can change it
            held = crowd.given != BLANK
            tokens[held] = as_given(crowd.given[held], self.source, self.vocab)
            plan.due[held], plan.back[held] = NEVER, True
        crowd.tokens = upload(tokens, self.device)
        if book := self.book:
            # Someone who watches would miss the book's jumps.
            plain = np.array([run.labels is None and not run.watch for run in crowd.runs]).repeat(crowd.rows)
            for _ in range(book.depth):
                revealed = np.add.reduceat(plan.back, crowd.starts, dtype=np.int64)
                crowd.passes += self._jump(crowd, book, plain & (revealed < book.depth))
        crowd.hand_back()

    def _jump(self, crowd: Crowd, denoise: Denoise, allowed: Bools | bool = True) -> Bools:
        """Euler's step, for each row at the next step where one of its positions jumps. Say which moved."""
        plan, row = crowd.plan, crowd.row_of_token
        step = np.minimum.reduceat(plan.due, crowd.starts)
        moving: Bools = (step != NEVER) & allowed
        (shown,) = moving[row].nonzero()  # the tokens of those rows
        if not len(shown):
            return moving
        jumps, tokens = (plan.due == step[row])[shown], crowd.tokens
        (wanted,) = (jumps | choosable(crowd)[shown] if crowd.any_confident else jumps).nonzero()
        if len(shown) < len(row):
            tokens = tokens.index_select(0, upload(shown, self.device))
        levels = self.schedule.level(step[moving] / crowd.steps[moving])
        rows = tokens, crowd.lengths[moving], levels, wanted
        if crowd.labels is None:
            logits = denoise(*rows)
        else:
            logits = guided(denoise, *rows, crowd.labels[moving], crowd.guidances[moving])
        logits = crowd.restrict(logits, shown[wanted])

        places, targets = shown[jumps], upload(shown[wanted], self.device)
        jumping, back = row[places], plan.back[places]
        if crowd.any_confident:
            picks = by_confidence(crowd, logits, shown[wanted], places, step)
            logits, targets = logits[picks], targets[picks]
        numbers = plan.take(places, crowd.steps[jumping], self.source, self.schedule)
        drawn = draw(logits, numbers, crowd.temperatures[jumping], crowd.top_ps[jumping])
        if crowd.any_corrector:
            noisy = upload(noise(numbers, self.source, self.vocab), self.device)
            drawn = torch.where(upload(back, self.device), noisy, drawn)
            self._replan(crowd, places, step[jumping] + 1)
        crowd.tokens.index_copy_(0, targets, drawn)
        return moving

    def _replan(self, crowd: Crowd, places: Ints, earliest: Ints) -> None:
        rows = crowd.row_of_token[places]
        for steps, strength in {(run.options.steps, run.options.corrector) for run in crowd.runs}:
            if strength:
                own = (crowd.steps[rows] == steps) & (crowd.correctors[rows] == strength)
                corrector = corrector_for(self.schedule, steps, strength)
                corrector.replan(crowd.plan, places[own], earliest[own], self.source)

    def _no_network(
        self, tokens: Tensor, lengths: Ints, levels: Floats, wanted: Ints, labels: Ints | None = None
    ) -> Tensor:
        return torch.zeros(len(wanted), self.vocab, device=self.device)


def only_going_back(crowd: Crowd) -> Bools:
    """The rows whose next step only draws from the source, and so needs no pass."""
    due, _, back = crowd.plan
    step, forth = (np.minimum.reduceat(each, crowd.starts) for each in (due, np.where(back, NEVER, due)))
    return step < forth


def choosable(crowd: Crowd) -> Bools:
    """The tokens among which confidence order chooses."""
    confident = crowd.confident[crowd.row_of_token]
    return confident if crowd.given is None else np.asarray(confident & (crowd.given == BLANK))


def by_confidence(crowd: Crowd, logits: Tensor, candidates: Ints, places: Ints, step: Ints) -> Tensor:
    """For the jump planned at each of `places`, which of the candidates makes it."""
    plan, device = crowd.plan, logits.device
    rows, jump_rows = crowd.row_of_token[candidates], crowd.row_of_token[places]
    shuffle = uniforms(fork(fork(plan.keys[candidates], SHUFFLE), step[rows]))
    tokens = crowd.tokens[upload(candidates, device)]
    order = surest_first(logits, tokens, rows, crowd.confident[rows], shuffle)
    back = plan.back[places] & crowd.confident[jump_rows]
    return order[upload(from_either_end(rows, jump_rows, back), device)]
