"""Every shape of flow on every synthetic task, in nats a sequence."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.results import laws
from benchmarks.results.workshop import Workshop
from jumpflow.models.sequences import Floats
from jumpflow.training.evaluation import logliks

# With the minutes for each flow.
TASKS: dict[str, tuple[Callable[[], laws.Task], float]] = {
    "table 2,2": (partial(laws.full_rank, 2, 2), 0.25),
    "table 5,5": (partial(laws.full_rank, 5, 5), 1),
    "table 5,10": (partial(laws.full_rank, 5, 10), 0.3),
    "Potts 0.1": (partial(laws.potts, 0.1), 0.15),
    "Potts 0.5": (partial(laws.potts, 0.5), 0.2),
    "addition": (laws.addition, 3),
    "ring": (laws.ring, 0.4),
}
FLOWS = {
    "factorized": "--base factorized --layers 0",
    "+ shift, straight-through": "--base factorized --layers 1 --fitting straight-through",
    "+ shift, cross-entropy": "--base factorized --layers 1 --fitting cross-entropy",
    "+ shift, both": "--base factorized --layers 1",
    "+ rank": "--base factorized --layers 1 --rank",
    "+ 4 bipartite, scaled": "--base factorized --layers 4 --flow bipartite --scale",
    "autoregressive": "--layers 0",
    "+ reversed shift": "--layers 1",
}


def scores(name: str, task: laws.Task, minutes: float, workshop: Workshop) -> Iterator[Floats]:
    name, length = "-".join(name.replace(",", " ").split()), len(task.test[0])
    data = workshop.write(name, task.train)
    for index, flags in enumerate(FLOWS.values()):
        time = minutes if index else min(minutes, 0.2)  # a factorized base has next to nothing to learn
        flags += f" --only flow --no-ngrams --max-length {length}"
        model = workshop.trained(f"{name}-{index}", data, time, *flags.split())
        test, errors = model.tokenizer.encode(task.test, length)
        assert not errors, "a symbol was never drawn"
        yield logliks(model, model.need_flow(), test)


def table(workshop: Workshop, plots: Path) -> Iterator[str]:
    yield f"| Task | Entropy | {' | '.join(FLOWS)} |\n{'|---' * (2 + len(FLOWS))}|"
    for name, (make, minutes) in TASKS.items():
        task = make()
        by_flow = dict(zip(FLOWS, scores(name, task, minutes, workshop), strict=True))
        cells = [f"{-task.weights @ each:.3f}" for each in by_flow.values()]
        yield f"| {name} | {task.entropy:.3f} | {' | '.join(cells)} |"
        if name == "ring":
            shown = "factorized", "+ shift, both", "+ rank", "autoregressive"
            draw(
                {"the law": task.weights} | {each: np.exp(by_flow[each]) for each in shown},
                plots / "ring.png",
            )


def draw(densities: dict[str, Floats], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.1 * len(densities), 2.4), layout="constrained")
    for axes, (title, density) in zip(figure.subplots(1, len(densities)), densities.items(), strict=True):
        axes.imshow(density.reshape(laws.BINS, laws.BINS), cmap="magma")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=100)
