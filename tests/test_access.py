"""The key, other sites' pages, our own page, and what the OpenAPI document says of them."""

import pytest
from fastapi import FastAPI
from httpx import ASGITransport, AsyncClient

from jumpflow.service import server
from jumpflow.service.app import create_app
from jumpflow.service.failures import STATUS
from jumpflow.service.static import FOLDER
from tests.probing import code_of
from tests.support import running, service_of

KEY, SITE = {"authorization": "Bearer s3cret"}, "https://example.org"
PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}


@pytest.fixture(scope="module")
def guarded():
    with running(service_of(api_key="s3cret", cors_origins=(SITE,))) as client:
        yield client


@pytest.fixture
def settings_of(jumpflow, monkeypatch):
    """The settings that `jumpflow serve` would run with, or else its complaint."""
    served = []
    monkeypatch.setattr(server, "serve", lambda paths, host, port, settings: served.append(settings))
    return lambda *flags: result.err if (result := jumpflow("serve", *flags)).status else served.pop()


def test_the_key_guards_all_but_the_probes_the_metrics_and_the_page(guarded):
    for route in "/health", "/ready", "/metrics", "/", "/page/index.html":
        assert guarded.get(route).status_code == 200
    for route in "/sample", "/loglik", "/models", "/docs", "/openapi.json", "/nowhere", "/models/":
        for method in "GET", "POST":
            reply = guarded.request(method, route)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert guarded.get("/page/%2e%2e/models").status_code == 404
    assert guarded.post("/sample", headers=KEY).is_success
    assert guarded.get("/models", headers={"authorization": "bearer  s3cret"}).is_success


@pytest.mark.parametrize(
    "wrong", [b"Bearer", b"Bearer s3cre", b"Bearer s3crets", b"Basic s3cret", b"Bearer \xff"]
)
def test_a_wrong_key_is_refused(guarded, wrong):
    assert code_of(guarded.post("/sample?key=s3cret", headers={"authorization": wrong})) == "unauthorized"


def test_an_empty_key_stops_the_start(settings_of, monkeypatch):
    assert settings_of().api_key is None
    assert "--api-key" in settings_of("--api-key", "")
    for empty in "", " \n":
        monkeypatch.setenv("JUMPFLOW_API_KEY", empty)
        assert "--api-key" in settings_of()
    monkeypatch.setenv("JUMPFLOW_API_KEY", "s3cret\r\n")
    assert (settings_of().api_key, "s3cret" in repr(settings_of())) == ("s3cret", False)


def test_settings_are_checked_and_come_from_flags_or_variables(settings_of, monkeypatch):
    monkeypatch.setenv("JUMPFLOW_CORS_ORIGIN", "https://Example.org/, http://localhost:3000")
    settings = settings_of("--timeout", 7, "--max-draws", 9, "--no-log-requests")
    assert (settings.timeout, settings.limits.max_draws, settings.log_requests) == (7, 9, False)
    assert settings.cors_origins == (SITE, "http://localhost:3000")
    for flag, wrong in ("--timeout", "nan"), ("--timeout", 0), ("--cors-origin", "example.org"):
        assert flag in settings_of(flag, wrong)


def test_only_the_sites_named_may_call(client, guarded):
    def allowed(client, origin):
        replies = [
            client.options("/sample", headers=PREFLIGHT | {"origin": origin}),
            client.post("/sample", headers={"origin": origin}),
        ]
        return [reply.headers.get("access-control-allow-origin") for reply in replies]

    assert allowed(guarded, SITE) == [SITE, SITE]
    assert allowed(guarded, "https://example.com") == allowed(client, SITE) == [None, None]


def test_the_pages_files_are_served_and_no_others(client):
    reply = client.get("/")
    assert reply.content == (FOLDER / "index.html").read_bytes()
    assert "default-src 'none'" in (policy := reply.headers["content-security-policy"])
    assert "unsafe" not in policy
    for script in FOLDER.glob("*.js"):
        assert "javascript" in client.get(f"/page/{script.name}").headers["content-type"]
    for name in "..%2Fapp.py", "%2e%2e", "%00", "*", "x" * 5000:
        assert code_of(client.get(f"/page/{name}")) == "not_found"


def test_the_document_gives_every_status_the_key_and_the_events(client, guarded):
    plain, keyed = (each.get("/openapi.json", headers=KEY).json() for each in (client, guarded))
    assert "security" not in str(plain).lower()
    for route, methods in keyed["paths"].items():
        ((method, operation),) = methods.items()
        refused = guarded.request(method, route).status_code == 401
        assert ("security" in operation) == ("401" in operation["responses"]) == refused
    replies = keyed["paths"]["/sample"]["post"]["responses"]
    assert set(map(int, replies)) == {200, 422, *STATUS.values()} - {405}
    assert set(replies["200"]["content"]) == {"application/json", "text/event-stream"}
    assert {"Step", "Draft", "ErrorReply", "SampleRequest"} <= set(keyed["components"]["schemas"])


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_app_works_mounted_in_another():
    host, service = FastAPI(), service_of(api_key="s3cret")
    host.mount("/names", create_app(service))
    async with service, AsyncClient(transport=ASGITransport(host), base_url="http://x/names") as client:
        await service.engine.call(lambda: None)  # after the warming
        replies = [client.get("/ready"), client.post("/sample"), client.post("/sample", headers=KEY)]
        assert [(await reply).status_code for reply in replies] == [200, 401, 200]
