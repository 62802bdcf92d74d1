"""Ways to hold a running server still and to look inside it."""

import json
import socket
from dataclasses import replace
from threading import Event

from prometheus_client.parser import text_string_to_metric_families

from tests.support import random_model, service_of


class Gate(Event):
    """Counts the passes, and holds them until it is set."""

    passes = 0

    def __call__(self, runs):
        self.passes += 1
        self.wait()


def intercept(served, before_pass):
    """Call `before_pass(runs)` ahead of each sampling pass."""
    advance = served.sampling.advance
    served.sampling = replace(served.sampling, advance=lambda runs: (before_pass(runs), advance(runs)))


def intercepted(before_pass, **settings):
    service = service_of(random_model(source="uniform"), **settings)
    intercept(service.served["toy"], before_pass)
    return service


def connect(client):
    """A bare socket that takes in little, so that a reply soon backs up."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect((client.base_url.host, client.base_url.port))
    return connection


def sent(client, body, route="/sample"):
    """The socket on which the request went."""
    connection, data = connect(client), json.dumps(body)
    connection.sendall(
        f"POST {route} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
    )
    return connection


def code_of(reply):
    return reply.json()["error"]["code"]


def series(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [each for family in families for each in family.samples if each.name == f"jumpflow_{name}"]


def metric(client, name, **labels):
    (value,) = [each.value for each in series(client, name) if each.labels == labels]
    return value


def is_idle(client):
    return not any(metric(client, name) for name in ("queue_depth", "queue_cost", "streams"))
