"""A file or standard input, gzipped or not, as lines of text."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from jumpflow.models.errors import InputError

STDIN = Path("-")
ENCODINGS = "save it as UTF-8 text, or give --encoding (Windows writes cp1252 and utf-16)"


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """Lines end in \\n however they were saved, and have no byte-order mark."""
    name = name_of(path)
    if path == STDIN and sys.stdin.closed:
        raise InputError("bad_option", "standard input can be read only once; give - for one file at most")
    with ExitStack() as stack:
        try:
            stream: Any = stack.enter_context(sys.stdin.buffer if path == STDIN else path.open("rb"))
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=stream)
            text = stack.enter_context(io.TextIOWrapper(stream, encoding))
        except OSError as error:
            raise InputError("bad_file", f"cannot read {name}: {error.strerror}") from error
        except LookupError as error:
            message = f"--encoding {encoding!r} is unknown; try utf-8, cp1252 or utf-16"
            raise InputError("bad_option", message) from error
        yield checked(text, name, encoding.upper())


def checked(lines: Iterator[str], name: str, encoding: str) -> Iterator[str]:
    try:
        for line in lines:
            if "\0" in line:
                raise InputError(
                    "bad_file", f"{name} holds NUL bytes, so is not {encoding} text; {ENCODINGS}"
                )
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {error.object[max(0, error.start - 12) : error.end + 12]!r}".replace(" b", " ", 1)
        raise InputError("bad_file", f"{name} is not {encoding} text{near}; {ENCODINGS}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError("bad_file", f"{name} is damaged or cut short: {error}") from error
