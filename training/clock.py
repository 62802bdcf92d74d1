"""Training's only source of time, so that tests can put a steady one in its place."""

import time


class Clock:
    def __init__(self) -> None:
        self.started = self.now()

    def now(self) -> float:
        """In seconds, from an arbitrary moment. Deadlines are on this scale."""
        return time.monotonic()

    @property
    def elapsed(self) -> float:
        """Since the run began. Unlike `now`, this means the same to a process that resumes the run."""
        return self.now() - self.started

    def set(self, elapsed: float) -> None:
        self.started = self.now() - elapsed
