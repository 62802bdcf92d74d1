"""Putting whole variants of an alignment's first sequence into the alignment's columns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jumpflow.models.errors import InputError
from jumpflow.training.formats import read_fasta
from jumpflow.training.lines import name_of, open_lines


@dataclass(frozen=True)
class Alignment:
    reference: str  # upper case in a column, lower case where inserted, and - for a gap

    @classmethod
    def read(cls, path: Path, encoding: str) -> Self:
        with open_lines(path, encoding) as lines:
            _, reference = next(read_fasta(lines, False, name_of(path)).rows, ("", ""))
        if not reference:
            raise InputError("bad_file", f"--alignment: {name_of(path)} is empty")
        return cls(reference.replace(".", ""))

    def in_columns(self, variant: str) -> str:
        if len(variant) != (length := len(self.reference.replace("-", ""))):
            message = f"it has {len(variant)} residues, and the alignment's first sequence has {length}"
            raise InputError("bad_length", message)
        residues = iter(variant.upper())
        placed = ((mark, "-" if mark == "-" else next(residues)) for mark in self.reference)
        return "".join(residue for mark, residue in placed if not mark.islower())
