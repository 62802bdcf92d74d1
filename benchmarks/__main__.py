"""python -m benchmarks [PART ...]"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import capacity, efficiency, sampler, serving
from benchmarks.figures import HEADER, Figure, plot
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.devices import choose_device, tune_process
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from jumpflow.training.tables import read_lines


def sampled_names() -> list[str]:
    model, keys = checkpoint.load(EMBEDDED["names"]), sample_keys(0, 1500)
    samples = Sampler.of(model.need_denoiser()).sample(keys, model.lengths.draw(uniforms(keys)), Options(64))
    return model.tokenizer.decode(samples)


def main(
    parts: Annotated[
        list[str] | None, typer.Argument(help="sampler, solver, efficiency, litserve, service, capacity.")
    ] = None,
    names: Annotated[
        Path | None, typer.Option(help="Names to score, one a line. Absent: sampled ones.")
    ] = None,
    pretrained: Annotated[
        Path | None, typer.Option(exists=True, help="A checkpoint, which adds the part `pretrained`.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=16)] = 5,
    device: Annotated[str, typer.Option(help="The servers choose their own.")] = "auto",
    plots: Annotated[Path, typer.Option(help="The folder to draw in.")] = Path("docs/plots"),
) -> None:
    """Print the tables of docs/performance.md, and draw its plots."""
    tune_process()
    where, texts = choose_device(device), read_lines(names) if names else sampled_names()
    tables: dict[str, tuple[str, Callable[[], Iterator[Figure]]]] = {
        "sampler": ("The sampler against the solver", lambda: sampler.against_solver(where, rounds)),
        "solver": ("The solver against itself", lambda: sampler.solver_variants(where, rounds)),
        "efficiency": ("Use of the machine", lambda: efficiency.efficiency(where, rounds, texts)),
        "litserve": ("The service against LitServe", lambda: serving.against_litserve(rounds, texts)),
        "service": ("The service against itself", lambda: serving.against_itself(rounds, texts)),
        "capacity": ("Capacity, predicted and measured", lambda: capacity.capacity(rounds)),
    }
    if pretrained:
        tables["pretrained"] = (
            f"{pretrained.name} against the solver",
            lambda: sampler.pretrained(pretrained, where, rounds),
        )
    if unknown := set(parts or []) - set(tables):
        raise typer.BadParameter(f"{', '.join(unknown)}: choose from {', '.join(tables)}")
    print(f"torch {torch.__version__} on {where}, {torch.get_num_threads()} threads, {rounds} rounds")
    for part in parts or tables:
        title, measure = tables[part]
        print(f"\n## {title}\n\n{HEADER}")
        figures = []
        for figure in measure():
            print(figure.row(), flush=True)
            figures.append(figure)
        if part in ("sampler", "litserve"):
            plots.mkdir(parents=True, exist_ok=True)
            plot(title, figures, plots / f"{part}-{where.type}.png")


typer.run(main)
