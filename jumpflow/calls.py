"""What the clients send, when they try again and what a reply means, with no input or output.

A call is a generator. It yields each attempt, is sent what came of it and returns the answer, so the
blocking and the asynchronous client differ only in how they wait.
"""

import json
import random
import time
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any, Literal, TypeVar

import httpx
from httpx_sse import ServerSentEvent

from jumpflow.errors import ServiceError
from jumpflow.schemas import SampleReply, Step

T = TypeVar("T")

BUSY = 429, 503
REPLICA_LOST = 500, 502  # from a proxy: Ray's says the first, and most others the second
CUT_OFF = httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout
FIRST_WAIT = 0.1  # seconds, doubled each time, where the server names no wait


@dataclass(frozen=True)
class Attempt:
    request: httpx.Request
    after: float  # seconds to wait first
    stream: bool


Outcome = httpx.Response | httpx.RequestError
Call = Generator[Attempt, Outcome, T]
Event = tuple[Literal["step"], Step] | tuple[Literal["done"], SampleReply]


@dataclass(frozen=True)
class Caller:
    http: httpx.Client | httpx.AsyncClient  # only to build requests
    retries: int
    max_wait: float

    def ask(self, path: str, fields: Mapping[str, Any] | None = None) -> Call[Any]:
        """The JSON that a route answers with. It is a GET unless there are fields."""
        response = yield from self.send(path, fields)
        try:
            return response.json()
        except ValueError:
            raise foreign(response) from None

    def send(self, path: str, fields: Mapping[str, Any] | None, stream: bool = False) -> Call[httpx.Response]:
        if fields is None:
            request = self.http.build_request("GET", path)
        else:
            headers = {"Content-Type": "application/json"}
            request = self.http.build_request("POST", path, content=body_of(fields), headers=headers)
        tries, wait = count(), 0.0
        while True:
            outcome = yield Attempt(request, wait, stream)
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                return outcome
            tried = next(tries)
            wait = wait_after(outcome, min(FIRST_WAIT * 2 ** min(tried, 30), self.max_wait))
            if tried >= self.retries or wait > self.max_wait:
                raise failure(outcome)
            wait *= random.uniform(1, 1.2)  # so that clients refused together do not return together


def body_of(fields: Mapping[str, Any]) -> str:
    """ASCII, so its length is its size in bytes."""
    return json.dumps(
        {name: value for name, value in fields.items() if value is not None}, separators=(",", ":")
    )


def wait_after(outcome: Outcome, otherwise: float) -> float:
    """Seconds until another attempt could succeed: infinite where none could."""
    if isinstance(outcome, CUT_OFF) or replica_lost(outcome):
        return otherwise
    if not isinstance(outcome, httpx.Response) or outcome.status_code not in BUSY:
        return float("inf")
    asked = outcome.headers.get("Retry-After", "")
    if asked.isdecimal():
        return float(asked)
    date = parsedate_tz(asked)
    return max(0.0, mktime_tz(date) - time.time()) if date else otherwise


def replica_lost(outcome: Outcome) -> bool:
    """A 500 of jumpflow's own is the request's fault, and would only come again."""
    error = failure(outcome)
    return error.status in REPLICA_LOST and error.code == "unexpected_reply"


def failure(outcome: Outcome) -> ServiceError:
    if isinstance(outcome, httpx.RequestError):
        cause = str(outcome) or type(outcome).__name__
        return ServiceError(None, "unreachable", f"no answer from {host_of(outcome.request)}: {cause}")
    try:
        error = outcome.json()["error"]
        return ServiceError(outcome.status_code, error["code"], error["message"])
    except (ValueError, LookupError, TypeError):
        return foreign(outcome)


def foreign(response: httpx.Response) -> ServiceError:
    said = f"{host_of(response.request)} answered {response.status_code} {response.reason_phrase}"
    message = f"{said}, which is not a reply of jumpflow's; check the URL and any proxy on the way"
    return ServiceError(response.status_code, "unexpected_reply", message)


def host_of(request: httpx.Request) -> str:
    """Not the whole URL, which may hold a password."""
    return request.url.netloc.decode()


def known(event: ServerSentEvent) -> Event | None:
    """None for a kind of event that only a later server sends."""
    if event.event == "error":
        error = event.json()["error"]
        raise ServiceError(None, error["code"], error["message"])
    if event.event == "step":
        return "step", event.json()
    return ("done", event.json()) if event.event == "done" else None


def cut_short(response: httpx.Response) -> ServiceError:
    if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
        return foreign(response)
    return ServiceError(None, "unreachable", f"the stream from {host_of(response.request)} ended early")
