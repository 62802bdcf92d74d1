"""Saving a run as it goes, and taking it up again.

A resumed run replays the same plan: each call of `fit` finds its own state by name, and those that had
finished return at once. So the code that plans the phases knows nothing of resuming.
"""

import torch

from jumpflow.models.errors import InputError
from jumpflow.training.corpus import Corpus
from jumpflow.training.fit import Session
from jumpflow.training.progress import Progress
from jumpflow.training.ranks import Ranks
from jumpflow.training.request import Request
from jumpflow.training.side_file import SideFile, hash_of
from jumpflow.training.state import Identity, Snapshot
from jumpflow.training.turns import Turns

SAVES = 20  # in the time given
LONGEST_GAP = 60  # seconds between saves, unless they are slow
SAVING = 0.02  # the most of the time that they take


class Keeper:
    """The side file through one run: `begin`, `end_replay`, `save` whenever it is `due`, and `end`."""

    def __init__(self, request: Request, progress: Progress, ranks: Ranks) -> None:
        """Other options are refused here, before the data is read, which may take minutes."""
        self.side, self.plan, self.progress = SideFile(request.out), request.plan, progress
        self.resume, self.ranks = request.resume, ranks
        self.saved = ranks.of_leader(self.side.read() if request.resume and ranks.leads else None)
        self.gap = self.next_save = min(progress.seconds / SAVES, LONGEST_GAP)
        if self.saved and (before := self.saved.identity.options) != self.plan:
            changed = [flag for flag in before | self.plan if before.get(flag) != self.plan.get(flag)]
            causes = [f"{flag} was {before.get(flag)} and is now {self.plan.get(flag)}" for flag in changed]
            raise self.side.refusal("; ".join(causes))

    def begin(self, corpus: Corpus) -> Snapshot | None:
        """Return what there is to resume, with the clock set back to it."""
        side, progress = self.side, self.progress
        self.identity = Identity(self.plan, hash_of(corpus))
        if self.ranks.of_leader(self.identity) != self.identity:
            cause = "has other sequences or options than rank 0; give every rank the same file and flags"
            raise InputError("bad_option", f"rank {self.ranks.own} {cause}")
        if self.saved:
            if self.saved.identity != self.identity:
                raise side.refusal(
                    "the sequences, their labels or their tokens are not those it was training on"
                )
            progress.clock.set(self.saved.elapsed)
            progress.say(f"Resuming from {side.path}, with {progress.time_left()}.")
        elif self.resume:
            progress.say(f"There is no {side.path} to resume from, so training starts afresh.")
        elif self.ranks.leads and side.path.exists():  # forgetting the flag must not cost hours of training
            side.path.replace(side.old)
            progress.say(
                f"Starting afresh, as --resume was not given. An unfinished run is kept as {side.old} until "
                f"this one finishes; to continue it, stop, rename it to {side.path.name} and add --resume."
            )
        self.next_save = progress.clock.elapsed + self.gap
        return self.saved

    def end_replay(self, session: Session, turns: Turns) -> None:
        """Building the networks again has drawn random numbers, which must not count."""
        if self.saved:
            session.rng.bit_generator.state = self.saved.numpy_random
            torch.set_rng_state(self.saved.torch_random)
            turns.spent, turns.steps = self.saved.spent, self.saved.steps

    @property
    def due(self) -> bool:
        return self.progress.clock.elapsed >= self.next_save

    def save(self, session: Session, turns: Turns) -> None:
        """A full disk is no reason to stop training: there may be room again by its end."""
        started = session.clock.elapsed
        randomness = dict(session.rng.bit_generator.state), torch.get_rng_state()
        figures = started, session.speeds.rates, turns.spent, turns.steps
        try:
            if self.ranks.leads:
                self.side.write(Snapshot(self.identity, *figures, *randomness, session.fits))
        except OSError as error:
            self.progress.say(f"Warning: cannot save progress to {self.side.path}: {error.strerror}.")
        self.next_save = started + max(self.gap, (session.clock.elapsed - started) / SAVING)

    def end(self, interrupted: bool) -> None:
        if not interrupted:
            self.side.remove()
        elif self.side.path.exists():
            self.progress.say(f"To continue from {self.side.path}, run the same command with --resume.")
