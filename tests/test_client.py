import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
import typing
from contextlib import aclosing, closing, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jumpflow as package
from jumpflow import splitting
from jumpflow.calls import body_of
from jumpflow.client import AsyncClient, Client, ServiceError
from jumpflow.fields import LoglikFields, SampleFields
from jumpflow.models import checkpoint
from jumpflow.schemas import LoglikRequest, SampleRequest
from jumpflow.service.settings import Limits
from tests.support import random_model, running, service_of, wait_until

ROOMY = {"max_sequences": 1000, "max_tokens": 1000, "max_body_bytes": 10_000}
DROP = None  # in a script: close the connection without a word


class Blocking:
    """An AsyncClient behind Client's methods, so that each test covers both."""

    def __init__(self, *arguments, **options):
        self.inner, self.runner = AsyncClient(*arguments, **options), asyncio.Runner()

    def __enter__(self):
        self.runner.run(self.inner.__aenter__())
        return self

    def __exit__(self, *_):
        with self.runner:
            self.runner.run(self.inner.__aexit__())

    def __getattr__(self, name):
        return lambda *arguments, **fields: self.runner.run(getattr(self.inner, name)(*arguments, **fields))

    def stream(self, **fields):
        async def events():
            return [event async for event in self.inner.stream(**fields)]

        return self.runner.run(events())


@pytest.fixture(params=[Client, Blocking], ids=["sync", "async"])
def connect(request):
    return request.param


@pytest.fixture
def waits(monkeypatch):
    """The clients' pauses, noted and not taken."""
    noted = []

    def sleep(seconds):
        noted.extend(filter(None, [seconds]))

    async def asleep(seconds):
        sleep(seconds)

    monkeypatch.setattr("jumpflow.client.time", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr("jumpflow.client.asyncio", SimpleNamespace(sleep=asleep))
    return noted


@pytest.fixture
def url(client):
    return str(client.base_url)


@pytest.fixture(scope="module")
def cramped():
    limits = Limits(max_sequences=4, max_tokens=400, max_body_bytes=200)
    with running(service_of(limits=limits)) as client:
        yield client


@pytest.fixture(scope="module")
def scripted():
    """A server on a real socket that says what a test tells it to: replies in turn, or a function's."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            server.heard.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
            if (said := server.answer(body)) is DROP:
                return
            status, content, headers = said
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    def script(*replies):
        queue, server.heard = list(replies), []
        server.answer = replies[0] if callable(replies[0]) else lambda _: queue.pop(0)
        return f"http://127.0.0.1:{server.server_port}", server.heard

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield script
        server.shutdown()


def ok(content):
    return 200, content, {}


def refused(status, retry_after=None):
    headers = {"Retry-After": retry_after} if retry_after else {}
    return status, {"error": {"code": "no", "message": "not now"}}, headers


def events(*pairs, **headers):
    text = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in pairs)
    return 200, text, {"Content-Type": "text/event-stream", **headers}


def scorer(revisions="aaaaaaaaaaaaaaaa", most=1000, **limits):
    """Scores each text by echoing it, beside the next of the revisions."""
    revisions = iter(revisions)

    def answer(body):
        if body is None:
            return ok({"models": [], "limits": ROOMY | limits})
        if len(body["sequences"]) > most:
            return 413, "<h1>Too large</h1>", {}
        revision = next(revisions)
        seed = {"seed": body.get("seed", 2**64 - 1)} if body.get("method") == "elbo" else {}
        return ok({"revision": revision, "results": [revision + text for text in body["sequences"]], **seed})

    return answer


@contextmanager
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # and never listens
        yield held.getsockname()[1]


@contextmanager
def failing(status, code, words=""):
    with pytest.raises(ServiceError, match=words or None) as caught:
        yield
    assert (caught.value.status, caught.value.code, caught.value.message) == (status, code, str(caught.value))


@pytest.mark.parametrize(
    ("fields", "schema", "apart"),
    [(SampleFields, SampleRequest, "stream"), (LoglikFields, LoglikRequest, "sequences")],
)
def test_the_keyword_arguments_are_the_schemas_fields(fields, schema, apart):
    assert typing.get_type_hints(fields) == {
        name: hint
        for name, hint in typing.get_type_hints(schema).items()
        if name in {*schema.model_fields} - {apart}
    }


def test_the_package_offers_the_clients():
    assert (package.Client, package.AsyncClient, package.ServiceError) == (Client, AsyncClient, ServiceError)
    assert not hasattr(package, "Server")


def test_the_answers_are_the_servers(connect, client, url):
    fields = {"model": "noisy", "n": 4, "seed": 3, "temperature": 0.5}
    texts = ["aé=", "x", ""]
    with connect(url) as own:
        assert own.models() == client.get("/models").json()
        assert own.sample(**fields) == client.post("/sample", json=fields).json()
        scored = client.post("/loglik", json={"model": "scorer", "sequences": texts, "per_token": True})
        assert own.loglik(iter(texts), model="scorer", per_token=True) == scored.json()
        assert own.loglik([])["results"] == []
        with failing(404, "unknown_model", "toy, noisy"):
            own.sample(model="other")
        with failing(422, "invalid_request", "colour: no such field"):
            own.loglik(["a"], colour="red")
        with pytest.raises(TypeError, match="in a list"):
            own.loglik("abc")


def test_a_stream_ends_in_the_usual_reply(connect, url):
    with connect(url) as own:
        *steps, last = own.stream(n=2, seed=1, length=8)
        assert last == ("done", own.sample(n=2, seed=1, length=8))
        assert {name for name, _ in steps} == {"step"}
        for draft in (draft for _, step in steps for draft in step["drafts"]):
            text = last[1]["samples"][draft["index"]]["text"]
            assert all(token in (None, letter) for token, letter in zip(draft["tokens"], text, strict=True))
        with failing(422, "invalid_request", "unique"):
            list(own.stream(unique=True))


def test_closing_a_stream_stops_the_work():
    endless = {"n": 500, "length": 8, "steps": 16_384, "corrector": 1000}

    async def leave(url):
        async with AsyncClient(url) as own:
            async with aclosing(own.stream(**endless)) as stream:
                assert ((await anext(stream))[0], len(service.tickets)) == ("step", 1)
            await asyncio.to_thread(wait_until, lambda: not service.tickets)

    with running(service := service_of(random_model(source="uniform"))) as client:
        with Client(str(client.base_url)) as own:
            with closing(own.stream(**endless)) as stream:
                assert (next(stream)[0], len(service.tickets)) == ("step", 1)
            wait_until(lambda: not service.tickets)
        asyncio.run(leave(str(client.base_url)))
        assert service.metrics.tokens.collect()[0].samples == []  # neither was finished


def test_only_what_was_set_is_sent_and_more_may_come_back(connect, scripted):
    url, heard = scripted(ok({"samples": [], "mood": "fine"}))
    with connect(f"{url}/behind/a/proxy", "secret\n") as own:
        assert own.sample(n=1, seed=None, prefix="é")["samples"] == []
    [request] = heard
    assert (request.path, request.body) == ("/behind/a/proxy/sample", {"n": 1, "prefix": "é"})
    assert request.headers["Authorization"] == "Bearer secret"


def test_it_waits_as_told_and_else_ever_longer(connect, scripted, waits):
    in_a_while = formatdate(time.time() + 3000, usegmt=True)
    url, heard = scripted(
        DROP,
        (503, "<h1>Down</h1>", {}),
        refused(429, "7"),
        refused(503, in_a_while),
        refused(429, "soon"),
        ok(1),
    )
    with connect(url, max_wait=3600) as own:
        assert own.sample(n=2) == 1
    assert [request.body for request in heard] == [{"n": 2}] * 6
    for wait, least in zip(waits, [0.1, 0.2, 7, 2900, 1.6], strict=True):
        assert least <= wait <= 1.25 * least


@pytest.mark.parametrize(
    ("reply", "code", "requests"),
    [
        (refused(429, "1"), "no", 3),
        (refused(503, "61"), "no", 1),
        (refused(401), "no", 1),
        (refused(504, "1"), "no", 1),
        (refused(500), "no", 1),
        ((502, "<h1>Bad gateway</h1>", {}), "unexpected_reply", 3),
        ((500, {"error": "oops"}, {}), "unexpected_reply", 3),
        ((504, "<h1>Gateway timeout</h1>", {}), "unexpected_reply", 1),
        ((302, "", {"Location": "/login"}), "unexpected_reply", 1),
        (ok("<h1>Sign in</h1>"), "unexpected_reply", 1),
    ],
)
def test_it_gives_up(connect, scripted, waits, reply, code, requests):
    url, heard = scripted(lambda _: reply)
    with connect(url, retries=2) as own:
        with failing(reply[0], code):
            own.sample()
        with failing(reply[0], code):
            list(own.stream())
    assert len(heard) == 2 * requests


def test_a_closed_port_is_tried_again_and_then_named(connect, waits):
    with closed_port() as port, connect(f"http://me:secret@127.0.0.1:{port}") as own:
        with failing(None, "unreachable", f"^no answer from 127.0.0.1:{port}: "):
            own.models()
        assert len(waits) == 5


def test_a_stream_is_retried_until_it_starts_and_skips_unknown_events(connect, scripted, waits):
    url, _ = scripted(refused(429, "1"), DROP, events(("news", 0), ("step", 1), ("done", 2)))
    with connect(url) as own:
        assert list(own.stream()) == [("step", 1), ("done", 2)]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (events(("step", 1), ("error", refused(504)[1])), "no"),
        (events(("step", 1)), "unreachable"),
        (events(("step", 1), **{"Content-Length": "1000"}), "unreachable"),
    ],
)
def test_a_stream_that_fails_midway_raises(connect, scripted, reply, code):
    with connect(scripted(reply)[0]) as own, failing(None, code):
        list(own.stream())


@given(
    st.lists(st.text('a"é\n𝄞', max_size=9), max_size=30),
    st.sampled_from([{}, {"method": "elbo", "draws": 3, "model": "é"}]),
    st.fixed_dictionaries(
        {
            "max_sequences": st.integers(1, 9),
            "max_tokens": st.integers(1, 60),
            "max_body_bytes": st.integers(1, 300),
        }
    ),
)
def test_parts_hold_every_text_in_order_within_the_limits(texts, fields, limits):
    parts = [texts[part.start : part.stop] for part in splitting.cut(texts, fields, limits)]
    assert [text for part in parts for text in part] == texts
    for part in (part for part in parts if len(part) > 1):
        assert len(part) <= limits["max_sequences"]
        assert fields.get("draws", 1) * len("".join(part)) <= limits["max_tokens"]
        assert (
            len(body_of(fields | {"sequences": part, "seed": 2**64 - 1}).encode()) <= limits["max_body_bytes"]
        )


def test_a_long_list_scores_as_if_sent_whole(connect, client, cramped):
    texts = ["abc", "b", "é" * 20, "é" * 20, "", "cca", "a" * 300, *["ab", "ba", "c"] * 3]
    assert cramped.post("/loglik", json={"sequences": texts}).status_code == 413
    whole = client.post("/loglik", json={"sequences": texts}).json()["results"]
    with connect(str(cramped.base_url)) as own:
        results = own.loglik(texts)["results"]
    assert [each["loglik"] for each in results] == pytest.approx([each["loglik"] for each in whole], abs=1e-4)
    assert results[6]["error"]["code"] == "too_large"


def test_a_split_bound_has_fresh_noise_in_each_part_and_its_seed_repeats_it(cramped):
    with Client(str(cramped.base_url)) as own:
        first = own.loglik(["abcabc"] * 5, method="elbo")  # 64 draws of six tokens fill a request
        again = own.loglik(["abcabc"] * 5, method="elbo", seed=first["seed"])
    logliks = [each["loglik"] for each in first["results"]]
    assert len(set(logliks)) == 5
    assert [each["loglik"] for each in again["results"]] == pytest.approx(logliks, abs=1e-4)


def test_parts_are_full_and_the_limits_are_read_once(scripted):
    url, heard = scripted(scorer(max_tokens=128))
    with Client(url) as own:
        own.loglik(list("vwxyz"), method="elbo")
        own.loglik(list("vwxyz"))
    sent = [
        request.body and ("".join(request.body["sequences"]), request.body.get("seed")) for request in heard
    ]
    assert sent == [None, ("vw", None), ("xy", 1), ("z", 3), ("vwxyz", None)]


def test_a_part_that_a_proxy_refuses_is_halved(scripted):
    with Client(scripted(scorer(most=2))[0]) as own:
        assert own.loglik(list("vwxyz"))["results"] == ["av", "aw", "ax", "ay", "az"]
    with Client(scripted(scorer(most=-1))[0]) as own, failing(413, "unexpected_reply"):
        own.loglik(list("vwxyz"))


def test_scores_never_mix_revisions(scripted):
    with Client(scripted(scorer("aabbbb", max_sequences=1))[0]) as own:
        assert own.loglik(list("xyz")) == {"revision": "b", "results": ["bx", "by", "bz"]}
    with Client(scripted(scorer("ababab", max_sequences=1))[0]) as own, failing(None, "revision_changed"):
        own.loglik(list("xyz"))


EVERY_FIELD = {
    **{"model": "m", "label": "l", "timeout": 9.5, "n": 2, "steps": 3, "seed": 0, "length": 5},
    **{"temperature": 0, "top_p": 0.5, "method": "flow", "corrector": 1.5, "order": "confidence"},
    **{"prefix": "a", "suffix": "b", "template": "a?", "blank": "?", "guidance": 2, "exclude": ["c", ","]},
    **dict.fromkeys(["loglik", "unique", "novel", "valid_only", "stream"], True),
}


def flags_for(fields):
    for name, value in fields.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list) else [value]:
            yield flag if each is True else f"{flag}={each}"


def test_every_field_is_a_flag(jumpflow, scripted):
    assert set(EVERY_FIELD) == set(SampleRequest.model_fields)
    url, heard = scripted(
        ok({"models": [{"name": "first", "tokens": "char"}, {"name": "m", "tokens": "word"}], "limits": {}}),
        events(
            ("step", {"drafts": [{"index": 0, "tokens": ["to", None]}]}),
            ("done", {"samples": [{"text": "to be", "loglik": -1.5}]}),
        ),
    )
    result = jumpflow("sample", "--url", url, *flags_for(EVERY_FIELD))
    assert heard[-1].body == EVERY_FIELD
    assert (result.status, result.out, result.err) == (0, "to be\t-1.5\n", "0\tto ·\n")


def test_the_command_sends_its_key_and_no_defaults(jumpflow, scripted, monkeypatch):
    url, heard = scripted(lambda _: ok({"seed": 5, "samples": []}))
    monkeypatch.setenv("JUMPFLOW_API_KEY", "ambient")
    jumpflow("sample", "--url", url)
    jumpflow("sample", "m", "--url", url, "--api-key", "given")
    sent = [(request.body, request.headers["Authorization"]) for request in heard]
    assert sent == [({}, "Bearer ambient"), ({"model": "m"}, "Bearer given")]


def test_the_command_prints_the_same_from_a_file_a_server_and_a_stream(jumpflow, url, tmp_path):
    checkpoint.save(random_model(), path := tmp_path / "toy.safetensors")
    flags = "-n", 3, "--seed", 2, "--template", "a______b", "--exclude", "a"
    plain = jumpflow("sample", path, *flags)
    assert [text[0] + text[-1] for text in plain.out.split()] == ["ab"] * 3
    assert jumpflow("sample", "toy", "--url", url, *flags) == plain
    for where in [path], ["--url", url]:
        streamed = jumpflow("sample", *where, *flags, "--stream")
        drafts = [line.split("\t")[1] for line in streamed.err.splitlines()]
        assert (streamed.out, {(draft[0], len(draft)) for draft in drafts}) == (plain.out, {("a", 8)})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other --url {url}", "'other' is not served"),
        ("toy --model noisy --url {url}", "give one"),
        ("--url {url} --device cpu", "--device does not apply"),
        ("--url {url} --api-key clé", "printable ASCII"),
        ("--url {url}/elsewhere", "Not Found"),
        ("--url 127.0.0.1:{port}", "must look like http://"),
        ("--url http://127.0.0.1:port", "must look like http://"),
        ("--url http://127.0.0.1:{port}", "no answer from 127.0.0.1"),
    ],
)
def test_a_failed_command_is_a_message(jumpflow, url, waits, arguments, cause):
    with closed_port() as port:
        result = jumpflow("sample", *arguments.format(url=url, port=port).split())
    assert (cause in result.status, result.out) == (True, "")


def test_a_stream_from_a_file_reports_its_error(jumpflow, tmp_path):
    checkpoint.save(random_model(source="uniform"), path := tmp_path / "toy.safetensors")
    result = jumpflow("sample", path, "--stream", "--steps", 10**5, "--corrector", 1000, "--timeout", 0.1)
    assert ("not finished within 0.1 seconds" in result.status, result.out) == (True, "")


def test_asking_a_server_imports_no_torch(url):
    command = [sys.executable, "-X", "importtime", "-m", "jumpflow", "sample", "--url", url, "--length", "5"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (len(ran.stdout.strip()), "httpx" in ran.stderr, "torch" in ran.stderr) == (5, True, False)
