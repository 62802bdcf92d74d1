"""Any of a user's files, as a stream of rows that each hold a sequence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from jumpflow.models.errors import InputError
from jumpflow.models.tokenizer import normalize
from jumpflow.training.columns import Grid, choose_columns, peek
from jumpflow.training.delimited import read_delimited
from jumpflow.training.formats import read_fasta, read_jsonl, read_smiles, read_text
from jumpflow.training.lines import name_of, open_lines
from jumpflow.training.reading import Format, Reading

SUFFIXES: dict[Format, str] = {
    "csv": ".csv",
    "tsv": ".tsv .tab",
    "jsonl": ".jsonl .ndjson .json",
    "smiles": ".smi .smiles",
    "fasta": ".fasta .fa .faa .fna .fas",
    "a2m": ".a2m .a3m",
}


@dataclass(frozen=True)
class Table:
    name: str
    format: Format
    columns: Sequence[str]
    rows: Iterator[list[str]]
    sequence: int  # a column's index
    label: int | None
    decimal_comma: bool


@contextmanager
def open_table(path: Path, reading: Reading, say: Callable[[str], None]) -> Iterator[Table]:
    name = name_of(path)
    with open_lines(path, reading.encoding) as lines:
        head, lines = peek(lines)
        format = reading.format or format_by_suffix(path) or format_of_unmarked(head, reading, name, say)
        grid = read_grid(lines, format, reading, name, say)
        if (first := next(grid.rows, None)) is None:
            raise InputError("bad_file", f"{name} is empty: it holds no sequence")
        sequence, label = choose_columns(grid.columns, reading, name)
        rows = composed(chain([first], grid.rows), sequence, label)
        yield Table(name, format, grid.columns, rows, sequence, label, grid.decimal_comma)


def read_lines(
    path: Path, reading: Reading | None = None, say: Callable[[str], None] = lambda _: None
) -> list[str]:
    """All of a file's sequences."""
    with open_table(path, reading or Reading(), say) as table:
        return [row[table.sequence] for row in table.rows]


def format_by_suffix(path: Path) -> Format | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes.split()), None)


def format_of_unmarked(head: list[str], reading: Reading, name: str, say: Callable[[str], None]) -> Format:
    """Text, unless a flag speaks of columns. Any line could be a sequence, so looks alone decide nothing."""
    lines = [text for line in head if (text := line.strip())]
    for start, formats in (">", "fasta or a2m"), ('{"', "jsonl"):
        if lines and lines[0].startswith(start):
            advice = f"give --format {formats}, or --format text if each line is a sequence"
            raise InputError("bad_file", f"{name} starts with {start!r}; {advice}")
    if reading.column is not None or reading.label_column is not None:
        return "csv"
    if len(lines) > 2 and any(all(delimiter in line for line in lines) for delimiter in ",;\t"):
        say(f"Reading each whole line of {name} as a sequence. If it is a table, give --column.")
    return "text"


def read_grid(
    lines: Iterator[str], format: Format, reading: Reading, name: str, say: Callable[[str], None]
) -> Grid:
    match format:
        case "text":
            return read_text(lines)
        case "csv" | "tsv":
            return read_delimited(lines, reading, name, say)
        case "jsonl":
            return read_jsonl(lines, reading, name, say)
        case "smiles":
            return read_smiles(lines, name, say)
        case "fasta" | "a2m":
            return read_fasta(lines, format == "a2m", name)


def composed(rows: Iterator[list[str]], sequence: int, label: int | None) -> Iterator[list[str]]:
    for row in rows:
        row[sequence] = normalize(row[sequence])
        if label is not None:
            row[label] = normalize(row[label])
        yield row
