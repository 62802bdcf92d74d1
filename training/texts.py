"""A file's sequences and labels in memory, at about a byte a character."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Floats
from jumpflow.training.labels import check_names, label_finder, measurement
from jumpflow.training.reading import Format, Reading
from jumpflow.training.tables import Table, open_table

CHUNK = 2000  # rows


@dataclass(frozen=True)
class Texts:
    name: str
    format: Format
    rows: int  # in the file
    chunks: list[bytes]  # lines; a Python string for each would take fifty bytes more
    values: Floats | None  # each line's index in `names` or, to be binned, its number
    names: Sequence[str]

    def __iter__(self) -> Iterator[str]:
        for chunk in self.chunks:
            yield from chunk.decode().split("\n")

    def spread(self, characters: int) -> list[str]:
        """Lines from all over the file, with about that many characters in all."""
        return list(islice(self, 0, None, 1 + sum(map(len, self.chunks)) // characters))


def leave_out(count: int, rows: int, name: str, reason: str, say: Callable[[str], None]) -> None:
    if count:
        say(f"Left out {count:,} of the {rows:,} rows of {name}: {reason}.")


def read_texts(path: Path, reading: Reading, say: Callable[[str], None], labels: Sequence[str] = ()) -> Texts:
    """Given `labels`, the file may use no others."""
    chunks, values, count = [], [], 0
    names: dict[str, int] = {}
    faults: Counter[str] = Counter()
    with open_table(path, reading, say) as table:
        unlabelled = "no label" + (" of the training data" if labels else "")
        while rows := list(islice(table.rows, CHUNK)):
            count += len(rows)
            texts = [row[table.sequence] for row in rows]
            usable = np.array([text != "" and "\n" not in text for text in texts])
            faults["no sequence"] += texts.count("")
            faults["a line break in the sequence"] += int((~usable).sum()) - texts.count("")
            if (column := table.label) is not None:
                found = values_of([row[column] for row in rows], table, reading, labels, names)
                faults[unlabelled] += int((usable & np.isnan(found)).sum())
                usable &= ~np.isnan(found)
                values.append(found[usable])
            if usable.any():
                chunks.append("\n".join(compress(texts, usable.tolist())).encode())
    if not chunks:
        causes = " or ".join(+faults)
        raise InputError("bad_file", f"every row of {table.name} has {causes}")
    for reason, number in faults.items():
        leave_out(number, count, table.name, reason, say)
    all_values = np.concatenate(values) if values else None
    return Texts(table.name, table.format, count, chunks, all_values, labels or list(names))


def values_of(
    cells: list[str], table: Table, reading: Reading, labels: Sequence[str], names: dict[str, int]
) -> Floats:
    """NaN for a row that has none. New labels are added to `names`."""
    if labels:
        return np.array(list(map(label_finder(labels, table.decimal_comma), cells)), float)
    if reading.bins is not None:
        return np.array([measurement(cell, table.decimal_comma) for cell in cells])
    indices = [names.setdefault(cell, len(names)) if cell else None for cell in cells]
    check_names(list(names), table.decimal_comma)
    return np.array(indices, float)
