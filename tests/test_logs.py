"""What the log says, and what it keeps to itself. test_process.py reads a real server's."""

import json
import logging
import os

import pytest

from jumpflow.service.logs import MOST_WAITING, JsonLines


@pytest.mark.parametrize(
    ("given", "kept"), [(b"a-1.B_2:3", True), (b"a b", False), (b"\xe9", False), (b"a" * 129, False)]
)
def test_a_sane_request_id_is_kept_and_any_other_is_replaced(client, given, kept):
    first, second = (client.get("/x", headers={"x-request-id": given}).headers["x-request-id"] for _ in "12")
    assert (first.encode() == given) == (first == second) == kept


def test_an_exception_is_logged_by_its_type_and_place_and_not_its_text(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        lines, logger = JsonLines(file), logging.Logger("alone")
        logger.addHandler(lines)
        try:
            int("private")
        except ValueError as error:
            logger.exception("It failed\nfuture: %r", error)
        lines.close()
    line = json.loads(text := (tmp_path / "log").read_text())
    assert (line["level"], line["message"], line["exception"]) == ("error", "It failed", "ValueError")
    assert __file__ in line["traceback"][0] and "private" not in text


def test_a_blocked_pipe_loses_lines_and_says_how_many():
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "wb") as writer:
        lines, count, accounted = JsonLines(writer), 3 * MOST_WAITING, []
        for _ in range(count):
            lines.add("info", "request", {})
        while count:
            accounted.append(json.loads(reader.readline()).get("lines", 1))
            count -= accounted[-1]
        lines.close()
    assert max(accounted) > 1
