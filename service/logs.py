"""The log: a line of JSON for each event, with nothing in it that a client wrote but its request id."""

import io
import json
import logging
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random
from threading import Event, Thread
from typing import Any, BinaryIO

MOST_WAITING = 20_000  # lines
WRITE_EVERY = 0.1  # seconds

random = Random()  # its own, so that nobody's seed makes replicas repeat each other's ids


@dataclass(slots=True)
class Trace:
    """What the log says of one request. Each part of the service fills in what it knows."""

    id: str = field(default_factory=lambda: random.randbytes(8).hex())
    code: str | None = None
    model: str | None = None
    revision: str | None = None
    queue_seconds: float = 0
    compute_seconds: float = 0


class JsonLines(logging.Handler):
    """A thread of its own does the writing, so a blocked pipe loses lines and holds up no request."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file, self.lost, self.closing = file, 0, Event()
        self.waiting: deque[tuple[float, str, str, dict[str, Any]]] = deque()
        self.writer = Thread(target=self._write, name="log", daemon=True)
        self.writer.start()

    def add(self, level: str, message: str, fields: dict[str, Any]) -> None:
        """Requests' lines come straight here: a LogRecord would cost more than all the rest."""
        if len(self.waiting) < MOST_WAITING:
            self.waiting.append((time.time(), level, message, fields))
        else:
            self.lost += 1

    def emit(self, record: logging.LogRecord) -> None:
        """An exception's text may quote a request, as may the lines that asyncio adds to its messages."""
        fields = getattr(record, "fields", {})
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            fields = fields | {"exception": type(error).__name__, "traceback": places}
        self.add(record.levelname.lower(), record.getMessage().partition("\n")[0], fields)

    def close(self) -> None:
        self.closing.set()
        self.writer.join(timeout=2)
        super().close()

    def _write(self) -> None:
        while not self.closing.wait(WRITE_EVERY):
            self._write_waiting()
        self._write_waiting()

    def _write_waiting(self) -> None:
        if lost := self.lost:
            self.lost -= lost
            self.waiting.append((time.time(), "warning", "Lines of the log were lost.", {"lines": lost}))
        events = [self.waiting.popleft() for _ in range(len(self.waiting))]
        try:
            self.file.write("".join(line(*event) for event in events).encode())
            self.file.flush()
        except OSError:  # a full disk may be emptied
            self.lost += len(events)


def line(at: float, level: str, message: str, fields: dict[str, Any]) -> str:
    moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": moment, "level": level, "message": message, **fields}) + "\n"


@contextmanager
def logging_to_stderr() -> Iterator[JsonLines]:
    """Everything that the process logs, and its warnings."""
    # Not through sys.stderr, whose lock a blocked writer would still hold when Python exits.
    lines, root = JsonLines(io.BufferedWriter(io.FileIO(2, "w", closefd=False))), logging.getLogger()
    root.addHandler(lines)
    logging.captureWarnings(True)
    for name in "jumpflow", "uvicorn.error":
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        yield lines
    finally:
        logging.captureWarnings(False)
        root.removeHandler(lines)
        lines.close()
