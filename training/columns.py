"""Rows of text under named columns, and finding the columns that a user means."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

from jumpflow.models.errors import InputError
from jumpflow.models.tokenizer import normalize
from jumpflow.training.reading import Reading

T = TypeVar("T")

HEAD = 1000  # the lines from which a file's layout is judged
SMILES_NAMES = {"smiles", "canonical smiles", "isomeric smiles"}
SEQUENCE_NAMES = {"sequence", "sequences", "seq", "text", *SMILES_NAMES}


@dataclass(frozen=True)
class Grid:
    columns: Sequence[str]
    rows: Iterator[list[str]]  # each as wide as `columns`, with no spaces around a cell
    decimal_comma: bool = False


def peek(items: Iterable[T]) -> tuple[list[T], Iterator[T]]:
    """The first items, and all of them."""
    rest = iter(items)
    head = list(islice(rest, HEAD))
    return head, chain(head, rest)


def plain(name: str) -> str:
    """What stays the same however a column's name is typed."""
    return " ".join(normalize(name).casefold().replace("_", " ").split())


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:20]) + (", …" if len(names) > 20 else "")


def find_column(columns: Sequence[str], wanted: str, flag: str, file: str) -> int:
    found = [index for index, name in enumerate(columns) if name == wanted]
    found = found or [index for index, name in enumerate(columns) if plain(name) == plain(wanted)]
    if not found:
        raise InputError("bad_column", f"{flag}: {file} has no column {wanted!r}; it has {listed(columns)}")
    if len(found) > 1:
        raise InputError("bad_column", f"{flag}: {file} has {len(found)} columns {wanted!r}; rename one")
    return found[0]


def choose_columns(columns: Sequence[str], reading: Reading, file: str) -> tuple[int, int | None]:
    """Where the sequences are, and the labels."""
    label = None
    if reading.label_column is not None:
        label = find_column(columns, reading.label_column, "--label-column", file)
    if reading.column is not None:
        found = [find_column(columns, reading.column, "--column", file)]
    else:
        others = [index for index in range(len(columns)) if index != label]
        found = [index for index in others if plain(columns[index]) in SEQUENCE_NAMES] or others
    if len(found) > 1:
        message = f"which column of {file} holds the sequences? Give --column with one of {listed(columns)}"
        raise InputError("bad_column", message + (", or --no-header if that is data" * reading.header))
    if found in ([], [label]):
        raise InputError("bad_column", f"--label-column names the column of {file} that holds the sequences")
    return found[0], label
