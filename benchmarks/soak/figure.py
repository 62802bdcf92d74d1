"""One line of the soak's report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: object
    goal: str = ""
    met: bool = True

    def __str__(self) -> str:
        return f"| {self.name} | {self.value} | {self.goal}{'' if self.met else ' **MISSED**'} |"


def tally(outcomes: Iterable[object]) -> str:
    counts = sorted(Counter(map(str, outcomes)).items())
    return "; ".join(f"{outcome}: {count:,}" for outcome, count in counts)
