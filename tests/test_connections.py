"""Clients that are slow, or that send too much, hold up no one and are let go."""

import itertools
import json
import select
from contextlib import ExitStack, suppress

import pytest

from jumpflow.service.bodies import LARGEST_BODIES, MOST_FIELDS
from jumpflow.service.settings import Limits
from tests.probing import code_of, connect, is_idle, sent
from tests.support import random_model, running, service_of, wait_until

HEAD = b"POST /sample HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def impatient():
    with running(service_of(random_model(letters=["a" * 4000]), transfer_seconds=0.5)) as client:
        yield client


def read_to_end(connection):
    data = bytearray()
    with suppress(ConnectionResetError):
        while chunk := connection.recv(2**20):
            data += chunk
    return data


def is_cut_off(connection):
    """Without reading: an empty line between requests means nothing, until there is nobody to take it."""
    try:
        connection.sendall(b"\r\n")
    except ConnectionError:
        return True
    return False


def test_a_request_that_never_ends_is_let_go(impatient):
    with connect(impatient) as head, connect(impatient) as body, connect(impatient) as refused:
        head.sendall(HEAD)
        body.sendall(HEAD + b"Content-Length: 9\r\n\r\n{")
        refused.sendall(HEAD + b"Content-Length: 999999999999\r\n\r\n")
        assert refused.recv(12) == b"HTTP/1.1 413"
        assert impatient.post("/sample").status_code == 200
        assert read_to_end(head) == b""
        assert (reply := read_to_end(body)).startswith(b"HTTP/1.1 408") and b'"slow_request"' in reply
        wait_until(lambda: is_cut_off(refused))


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_does_not_read_is_let_go(impatient, stream):
    with sent(impatient, {"n": 500, "length": 8, "steps": 1, "stream": stream}) as connection:  # 16 MB
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert impatient.post("/sample").status_code == 200
        wait_until(lambda: is_cut_off(connection) and is_idle(impatient))


def test_endless_headers_are_refused(client):
    with connect(client) as connection, pytest.raises(ConnectionError):
        connection.sendall(HEAD)
        for _ in range(10_000):
            connection.sendall(b"X: " + b"x" * 8000 + b"\r\n")
    assert client.get("/health", headers={"x": "x" * 60_000}).status_code == 200


def test_an_endless_chunked_body_is_refused_at_the_limit(client):
    with connect(client) as connection:
        connection.sendall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n")
        for chunk in itertools.repeat(b"100000\r\n" + b" " * 2**20 + b"\r\n", 9):
            connection.sendall(chunk)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_large_bodies_share_a_bounded_memory_and_small_ones_still_pass():
    size = 100_000
    with running(service_of(limits=Limits(max_body_bytes=size))) as client:
        with ExitStack() as stack:
            connections = [stack.enter_context(connect(client)) for _ in range(LARGEST_BODIES + 1)]
            for connection in connections:
                connection.sendall(HEAD + b"Content-Length: %d\r\n\r\n" % size + b" " * (size - 1))
            (refused, *_), _, _ = select.select(connections, [], [], 60)
            assert refused.recv(12) == b"HTTP/1.1 429"
            assert client.post("/sample").status_code == 200
        wait_until(lambda: client.post("/sample", content=b"{}".ljust(size)).status_code == 200)


def test_nesting_and_the_number_of_fields_are_limited(client):
    def refusal(body):
        return code_of(client.post("/loglik", content=body))

    assert [refusal("[" * depth + "]" * depth) for depth in (200, 202)] == ["invalid_request", "invalid_json"]
    for count, code in (MOST_FIELDS, "invalid_request"), (MOST_FIELDS + 1, "too_large"):
        assert refusal(json.dumps({f'":{i}\\': ':":' for i in range(count)})) == code
