"""CSV and TSV as spreadsheets and people write them: any usual delimiter, and titles above the header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from jumpflow.models.errors import InputError
from jumpflow.training.columns import SEQUENCE_NAMES, Grid, peek, plain
from jumpflow.training.reading import Reading

DELIMITERS = "\t;,|"  # ties go to the first: commas are common inside cells
LONE_NAMES = {"name", "names", "word", "words", *SEQUENCE_NAMES}  # of a table's only column
SPACE_AFTER_QUOTE = re.compile(r'(?<!")" +(?=[,;\t|]|$)')
NO_DELIMITER = "\0"  # which no line holds


def read_delimited(lines: Iterator[str], reading: Reading, file: str, say: Callable[[str], None]) -> Grid:
    head, lines = peek(lines)
    delimiter = choose_delimiter(head, reading)
    numbered, rows = peek(numbered_rows(lines, delimiter, uses_quotes(head, delimiter), file))
    if not (first := [cells for _, cells in numbered]):
        return Grid((), iter(()))
    # Spreadsheets pad every row to the widest, which leaves columns with neither a name nor a value.
    width = max(index + 1 for cells in first for index, cell in enumerate(cells) if cell)
    columns = [str(index + 1) for index in range(width)]
    if reading.header:
        if at := find_header(first, reading, file):
            say(f"Taking line {numbered[at][0]} of {file} as its header, and skipping what is above it.")
        columns, rows = first[at][:width], islice(rows, at + 1, None)
    return Grid(columns, under(columns, rows, delimiter, file), decimal_comma=delimiter == ";")


def choose_delimiter(head: list[str], reading: Reading) -> str:
    """The one that sets a known name apart, and then the one that gives the most rows of one width."""

    def merit(delimiter: str) -> tuple[bool, int]:
        try:
            rows = [row for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row]
        except csv.Error:
            return False, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        named = any(len(row) > 1 and is_header(row, reading) for row in rows[:20])
        regular = max(widths.values(), default=0)
        return named, regular if named or 2 * regular > len(rows) else 0

    best = max(DELIMITERS, key=merit)
    named, regular = merit(best)
    lone = reading.column and any(is_header([line.strip().strip('"')], reading) for line in head[:20])
    return best if named or (regular and not lone) else NO_DELIMITER


def uses_quotes(head: list[str], delimiter: str) -> bool:
    """Spreadsheets quote the cells of a TSV file. Most programs do not, and there a quote is plain text."""
    plain_text = re.compile(r'(^|\t)"[^"\t]*" *[^"\s]')
    return delimiter != "\t" or not any(map(plain_text.search, head))


def numbered_rows(
    lines: Iterable[str], delimiter: str, quotes: bool, file: str
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty. Strict quoting keeps a stray quote from swallowing the rows below it."""
    tidy = (SPACE_AFTER_QUOTE.sub('"', line) if '" ' in line else line for line in lines)
    quote = '"' if quotes else None
    reader = csv.reader(tidy, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        advice = 'a cell that starts with " must end with one, and have those inside it doubled'
        raise InputError("bad_file", f"{file}, line {start}: {error}; {advice}") from error


def is_header(cells: list[str], reading: Reading, usual: set[str] = SEQUENCE_NAMES) -> bool:
    wanted = {plain(name) for name in (reading.column, reading.label_column) if name is not None}
    names = set(map(plain, cells))
    return reading.header and (wanted <= names if wanted else bool(usual & names))


def find_header(rows: list[list[str]], reading: Reading, file: str) -> int:
    """Titles and notes fill fewer cells than the table does. A header may leave one empty, as pandas does."""
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first_full = next(index for index, count in enumerate(filled) if count >= usual)
    names = LONE_NAMES if usual == 1 else SEQUENCE_NAMES
    named = [index for index, cells in enumerate(rows[:20]) if is_header(cells, reading, names)]
    if named:
        return next((index for index in named if filled[index] >= min(usual, 2)), named[0])
    if usual == 1 and max(filled) == 1 and reading.column is None:
        message = f"is {max(rows[0])[:60]!r} the header of {file}? Name it with --column, or give --no-header"
        raise InputError("bad_column", message)
    return first_full


def under(
    columns: list[str], rows: Iterator[tuple[int, list[str]]], delimiter: str, file: str
) -> Iterator[list[str]]:
    width = len(columns)
    for number, cells in rows:
        if any(cells[width:]):
            problem = f"{file}, line {number}: {len(cells)} cells under {width} columns"
            raise InputError("bad_file", f"{problem}; put quotes around a cell that holds {delimiter!r}")
        cells = cells[:width] + [""] * (width - len(cells))
        if cells != columns or width == 1:  # files that were joined repeat the header
            yield cells
