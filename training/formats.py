"""Text lines, JSON Lines, SMILES and FASTA, each as a grid."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from jumpflow.models.errors import InputError
from jumpflow.training.columns import SEQUENCE_NAMES, SMILES_NAMES, Grid, peek, plain
from jumpflow.training.reading import Reading

INSERTIONS = re.compile(r"[a-z.]+")


def read_text(lines: Iterator[str]) -> Grid:
    return Grid(["sequence"], ([text] for line in lines if (text := line.strip())))


def read_fasta(lines: Iterator[str], aligned: bool, file: str) -> Grid:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    head, kept = peek(text for line in lines if (text := line.strip()) and text[0] not in ";#")
    if head and not head[0].startswith(">"):  # the parser would skip it in silence
        message = f"{file} starts with {head[0][:40]!r}, and FASTA starts with '>'; give its --format"
        raise InputError("bad_file", message)
    records = SimpleFastaParser(kept)
    rows = ([title.strip(), INSERTIONS.sub("", text) if aligned else text] for title, text in records)
    return Grid(["id", "sequence"], rows)


def read_smiles(lines: Iterator[str], file: str, say: Callable[[str], None]) -> Grid:
    """A molecule and perhaps its id on each line; or, under a header, whatever columns that names."""
    head, kept = peek(line for line in lines if line.strip()[:1] not in ("", "#"))
    tab = "\t" if head and "\t" in head[0].strip() else None
    names = [name.strip() for name in head[0].strip().split(tab)] if head else []
    if SMILES_NAMES.isdisjoint(map(plain, names)):
        names, tab = ["sequence", "id"], None
    else:
        next(kept)
    splits = max(1, len(names) - 1)
    records = (dict(zip([*names, "id"], line.split(tab, splits), strict=False)) for line in kept)
    return grid_of(records, file, say)


def read_jsonl(lines: Iterator[str], reading: Reading, file: str, say: Callable[[str], None]) -> Grid:
    wanted = SEQUENCE_NAMES if reading.column is None else {plain(reading.column)}

    def cell(key: str, value: Any) -> str:
        if isinstance(value, list | dict) and plain(key) in wanted:
            raise ValueError(f"{key!r} is not a string")
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        (key + text).encode()  # an escape can spell half a surrogate pair, which no file or reply can hold
        return "" if value is None else text

    def record(number: int, line: str) -> dict[str, str]:
        try:
            value = json.loads(line)
            fields = value if isinstance(value, dict) else {"sequence": value}
            return {key: cell(key, value) for key, value in fields.items()}
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            advice = "JSON Lines has one object or string on each line"
            raise InputError("bad_file", f"{file}, line {number}: {cause}; {advice}") from error

    return grid_of((record(*each) for each in enumerate(lines, 1) if each[1].strip()), file, say)


def grid_of(records: Iterator[dict[str, str]], file: str, say: Callable[[str], None]) -> Grid:
    """The columns are the fields of the first records."""
    head, records = peek(filter(None, records))
    columns = list(dict.fromkeys(chain.from_iterable(head)))

    def rows() -> Iterator[list[str]]:
        known = set(columns)
        for record in records:
            if not known.issuperset(record):
                if len(known) == len(columns):
                    late = min(record.keys() - known)
                    say(
                        f"Ignoring fields that the first {len(head):,} rows of {file} lack, such as {late!r}."
                    )
                known.update(record)
            yield [record.get(name, "").strip() for name in columns]

    return Grid(columns, rows())
