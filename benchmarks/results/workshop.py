"""Where the results' data files and checkpoints are made."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from jumpflow import cli
from jumpflow.models import checkpoint
from jumpflow.models.model import Model


@dataclass(frozen=True)
class Workshop:
    folder: Path
    effort: float  # multiplies every training time

    def write(self, name: str, lines: Iterable[str]) -> Path:
        (path := self.folder / f"{name}.txt").write_text("\n".join(lines), "utf-8")
        return path

    def trained(self, name: str, data: Path, minutes: float, *flags: object) -> Model:
        """By `jumpflow train`, unless the folder has that checkpoint already."""
        out = self.folder / f"{name}.safetensors"
        if not out.exists():
            arguments = ["train", data, "--out", out, "--minutes", f"{minutes * self.effort:g}", *flags]
            with redirect_stdout(sys.stderr):
                print("jumpflow", *arguments)
                cli.app([str(each) for each in arguments], standalone_mode=False)
            if checkpoint.load(out).report["interrupted"]:
                out.unlink()
                raise KeyboardInterrupt
        return checkpoint.load(out)
