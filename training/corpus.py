"""A user's file, as sequences to train and validate on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Sequences
from jumpflow.models.tokenizer import Tokenizer, normalize

LONGEST = 4096  # attention's time and memory grow with the square of the length
MOST_VALIDATION = 5000


def read_lines(path: Path) -> list[str]:
    """One sequence a line, without empty lines or outer spaces."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError("bad_file", f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        message = f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8"
        raise InputError("bad_file", message) from error
    if "\0" in text:
        raise InputError("bad_file", f"{path} holds NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    lines = [normalize(stripped) for line in text.split("\n") if (stripped := line.strip())]
    if not lines:
        raise InputError("bad_file", f"{path} is empty; it should hold one sequence a line")
    return lines


def repeats_dominate(lines: list[str]) -> bool:
    return 2 * len(set(lines)) <= len(lines)


def split_off(lines: list[str], rng: np.random.Generator) -> tuple[list[str], list[str]]:
    """Hold out distinct sequences, so that validation rewards no memory.

    Where repeats dominate, their frequencies are the very thing to learn, and rows are held out instead.
    """
    if len(lines) < 2:
        raise InputError(
            "bad_file", "one sequence is too few to train and validate on; give more, or --valid"
        )
    identities: list[str] | range = range(len(lines)) if repeats_dominate(lines) else lines
    distinct = list(dict.fromkeys(identities))
    count = min(max(1, len(distinct) // 20, min(len(distinct) // 8, 200)), MOST_VALIDATION)
    held = {distinct[index] for index in rng.choice(len(distinct), count, replace=False)}
    pairs = list(zip(identities, lines, strict=True))
    return [line for key, line in pairs if key not in held], [line for key, line in pairs if key in held]


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    max_length: int
    train: Sequences
    valid: Sequences
    repetitive: bool
    labels: tuple[str, ...] = ()  # what the sequences' `labels` are indices of


@dataclass(frozen=True)
class Reading:
    """How to read a user's files. Each field is a flag."""


def read_corpus(
    data: Path,
    valid: Path | None,
    max_length: int | None,
    rng: np.random.Generator,
    say: Callable[[str], None],
    reading: Reading = Reading(),
) -> Corpus:
    lines = read_lines(data)
    if max_length is None:
        if (longest := max(map(len, lines))) > LONGEST:
            message = f"{data} has a line of {longest:,} characters and the most is {LONGEST:,}"
            raise InputError("too_long", f"{message}; give --max-length to leave long lines out")
        max_length = min(math.ceil(1.25 * longest), LONGEST)

    def short_enough(lines: list[str], path: Path) -> list[str]:
        kept = [line for line in lines if len(line) <= max_length]
        if not kept:
            raise InputError("too_long", f"every line of {path} is longer than --max-length {max_length}")
        if left_out := len(lines) - len(kept):
            say(f"Left out {left_out:,} of the {len(lines):,} lines of {path}: longer than {max_length}.")
        return kept

    lines = short_enough(lines, data)
    train, held = (lines, short_enough(read_lines(valid), valid)) if valid else split_off(lines, rng)
    tokenizer = Tokenizer.fit(train + held)
    encoded = [tokenizer.encode(part, max_length)[0] for part in (train, held)]
    return Corpus(tokenizer, max_length, encoded[0], encoded[1], repeats_dominate(lines))
