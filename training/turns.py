"""Sharing the time between networks."""

from collections.abc import Generator
from typing import Any

from jumpflow.training.clock import Clock


class Turns:
    """Steps whichever task is furthest behind its share of the time.

    So an interruption finds every network trained, and one that ends early leaves its time to the other.
    """

    def __init__(
        self, tasks: dict[str, Generator[None, None, Any]], shares: dict[str, float], clock: Clock
    ) -> None:
        """Bring each task as far as its first step or, in a resumed run, its next."""
        self.tasks = {name: task for name, task in tasks.items() if shares[name]}
        self.shares, self.clock = shares, clock
        self.spent = dict.fromkeys(self.tasks, 0.0)
        self.steps = dict.fromkeys(self.tasks, 0)
        self.results: dict[str, Any] = {}
        for name in list(self.tasks):
            self._advance(name)

    def take(self) -> None:
        name = min(self.tasks, key=lambda name: self.spent[name] / self.shares[name])
        self.steps[name] += 1
        self._advance(name)

    def _advance(self, name: str) -> None:
        started = self.clock.now()
        try:
            next(self.tasks[name])
        except StopIteration as end:
            self.results[name] = end.value
            del self.tasks[name]
        self.spent[name] += self.clock.now() - started
