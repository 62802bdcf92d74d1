"""Where the results' data files and checkpoints are made."""

import csv
import io
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from jumpflow import cli
from jumpflow.models import checkpoint
from jumpflow.models.model import Model


def printed(*arguments: object) -> list[str]:
    """The lines that a jumpflow command prints."""
    with redirect_stdout(io.StringIO()) as out:
        cli.app([str(each) for each in arguments], standalone_mode=False)
    return out.getvalue().splitlines()


def scored(*arguments: object) -> list[dict[str, str]]:
    return list(csv.DictReader(printed("score", *arguments)))


@dataclass(frozen=True)
class Workshop:
    folder: Path
    effort: float  # multiplies every training time

    def write(self, name: str, lines: Iterable[str]) -> Path:
        (path := self.folder / f"{name}.txt").write_text("\n".join(lines), "utf-8")
        return path

    def write_table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Path:
        with (path := self.folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    def checkpoint(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def trained(self, name: str, data: Path, minutes: float, *flags: object) -> Model:
        """By `jumpflow train`, unless the folder has that checkpoint already."""
        out = self.checkpoint(name)
        if not out.exists():
            arguments = ["train", data, "--out", out, "--minutes", f"{minutes * self.effort:g}", *flags]
            print("jumpflow", *arguments, file=sys.stderr)
            print(*printed(*arguments), sep="\n", file=sys.stderr)
            if checkpoint.load(out).report.get("interrupted"):
                out.unlink()
                raise KeyboardInterrupt
        return checkpoint.load(out)
