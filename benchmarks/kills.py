"""python -m benchmarks.kills: SIGKILL the trainer, check what it leaves, and resume."""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.known_laws import draws_from, forty_strings
from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.training.side_file import SideFile

# Writing takes milliseconds, so random times alone would never meet it. These end the names being written.
MOMENTS = {"any time": None, "writing the checkpoint": ".partial", "saving progress": ".tmp"}


@dataclass(frozen=True)
class Kill:
    moment: str
    seconds: float
    landed: bool  # before the trainer ended and, if it was aimed at a write, within that write
    replacing: bool
    left: str  # the checkpoint: absent, old, new, damaged or lost
    saved_progress: bool
    finished: bool  # --resume wrote a whole checkpoint, and left no side file

    @property
    def safe(self) -> bool:
        return self.left in ("absent", "old", "new") and self.finished


def training(data: Path, out: Path, minutes: float, *flags: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "jumpflow", "train", data, "--out", out, "--minutes", minutes, *flags]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def state_of(out: Path, old: bytes | None) -> str:
    if not out.exists():
        return "lost" if old else "absent"
    try:
        checkpoint.load(out)
    except InputError:
        return "damaged"
    return "old" if out.read_bytes() == old else "new"


def is_writing(folder: Path, suffix: str) -> bool:
    return any(path.suffix == suffix for path in folder.iterdir())


def kill_once(data: Path, out: Path, minutes: float, old: bytes | None, moment: str, after: float) -> Kill:
    """At the first such moment that is `after` seconds from the start."""
    out.parent.mkdir()
    if old:
        out.write_bytes(old)
    suffix, side, started = MOMENTS[moment], SideFile(out).path, time.monotonic()
    with training(data, out, minutes) as process:
        time.sleep(after)
        while suffix and process.poll() is None and not is_writing(out.parent, suffix):
            time.sleep(1e-4)
        process.kill()
    seconds = time.monotonic() - started
    landed = is_writing(out.parent, suffix) if suffix else process.returncode != 0
    left, saved = state_of(out, old), side.exists()
    resumed = training(data, out, minutes, "--resume").wait() == 0
    finished = resumed and state_of(out, old) == "new" and not side.exists()
    return Kill(moment, seconds, landed, old is not None, left, saved, finished)


def kills(folder: Path, count: int = 20, minutes: float = 0.2, seed: int = 0) -> Iterator[Kill]:
    """Every other one is of a trainer that is to replace a checkpoint."""
    (data := folder / "data.txt").write_text("\n".join(draws_from(forty_strings())))
    rng, started = random.Random(seed), time.monotonic()
    if training(data, first := folder / "first.safetensors", minutes).wait():
        raise RuntimeError("the trainer fails even when it is left alone")
    lifetime = time.monotonic() - started
    for index in range(count):
        moment, old = list(MOMENTS)[index % len(MOMENTS)], first.read_bytes() if index % 2 else None
        after = rng.uniform(0, lifetime * (0.6 if MOMENTS[moment] else 1))
        yield kill_once(data, folder / str(index) / "m.safetensors", minutes, old, moment, after)


def main(
    count: Annotated[int, typer.Option(min=1)] = 20,
    minutes: Annotated[float, typer.Option(min=0.01, help="Of each training.")] = 0.2,
    seed: int = 0,
) -> None:
    """Print a row for each kill, and fail if any did harm."""
    print("| Aimed at | Seconds | Landed | Replacing | Checkpoint | Progress saved | Resumed to the end |")
    print("|---" * 7 + "|")
    safe = 0
    with tempfile.TemporaryDirectory() as folder:
        for kill in kills(Path(folder), count, minutes, seed):
            cells = kill.landed, kill.replacing, kill.left, kill.saved_progress, kill.finished
            print(f"| {kill.moment} | {kill.seconds:.1f} |", *(f"{cell} |" for cell in cells), flush=True)
            safe += kill.safe
    print(f"\n{safe} of {count} kills left the checkpoint absent or whole, and were resumed to the end.")
    raise typer.Exit(safe < count)


if __name__ == "__main__":
    typer.run(main)
