"""What a user sees of training, on standard error."""

from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

from jumpflow.training.clock import Clock


class Progress:
    """A bar on a terminal, and everywhere a line for each validation."""

    def __init__(self, clock: Clock, seconds: float, quiet: bool = False) -> None:
        self.clock, self.seconds = clock, seconds
        # Users' text is printed here, and must not be read as markup.
        self.console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, quiet=quiet
        )
        self.bars = Bars(
            BarColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            transient=True,
            disable=quiet or not self.console.is_terminal,
        )
        self.bar = self.bars.add_task("", total=seconds)

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.bars.stop()

    def time_left(self) -> str:
        minutes, seconds = divmod(max(0, round(self.seconds - self.clock.elapsed)), 60)
        return f"at most {minutes}:{seconds:02} left"

    def tick(self) -> None:
        self.bars.update(self.bar, completed=self.clock.elapsed, description=self.time_left())

    def say(self, line: str) -> None:
        self.console.print(line)
