import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from jumpflow.models.tokenizer import Tokenizer
from jumpflow.schemas import SampleRequest
from tests.support import random_model, running, service_of

CHROMIUM = shutil.which("chromium")
QUIET = "background-networking", "component-update", "sync", "quic"
KEY = "open-sesame"
MARKUP = "<i>'m'</i>"
WORDS = "<b>", "&amp;", "it's", "$HOME", '"\\`', "é!"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = [*(f"--disable-{feature}" for feature in QUIET), "--no-first-run"]
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=CHROMIUM, args=flags))
        browser.close()


@pytest.fixture(scope="module")
def server():
    marked = random_model(MARKUP, WORDS, labels=["<u>l</u>", "two  spaces"], layers=())
    models = [
        random_model(layers=()),
        random_model("mixed", denoiser=False),
        random_model("noisy", source="uniform", flow=False),
        replace(marked, tokenizer=Tokenizer(WORDS, "word")),
    ]
    with running(service_of(*models)) as client:
        yield client


@pytest.fixture
def visit(browser, server):
    """Opens the page. Whatever a test does there, no script fails and no request leaves the server."""
    contexts, faults = [], []

    def visit(url=str(server.base_url), before=lambda page: None, **options):
        options = {"reduced_motion": "reduce", "permissions": ["clipboard-read", "clipboard-write"]} | options
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        before(page)
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def fill(page, **fields):
    """Sets controls all at once, since each of playwright's actions takes a while on a slow machine."""
    page.locator("#sampling form").evaluate(
        """(form, fields) => Object.entries(fields).forEach(([name, value]) => {
            const control = form.querySelector(`[name=${name}]`);
            control[control.type === "checkbox" ? "checked" : "value"] = value;
            control.dispatchEvent(new Event("input", {bubbles: true}));
        })""",
        fields,
    )


def submit(page, section):
    page.locator(f"#{section} .primary").press("Enter")
    expect(page.locator(f"#{section} [role=status]")).not_to_have_text("Working…")


def generate(page, **fields):
    fill(page, **fields)
    submit(page, "sampling")
    return texts(page)


def score(page, lines):
    page.locator("textarea").fill(lines)
    submit(page, "scoring")


def texts(page):
    return page.locator("#samples .text").all_text_contents()


def drafts(page):
    return page.locator("#samples .text").evaluate_all(
        "rows => rows.map(row => [...row.children].map(token => token.textContent || null))"
    )


def disabled(page):
    return set(page.locator("#sampling [name]:disabled").evaluate_all("all => all.map(each => each.name)"))


def served(server, **fields):
    return [each["text"] for each in server.post("/sample", json=fields).json()["samples"]]


def run_copied(page, section, **environment):
    button = page.locator(f"#{section} .curl button")
    button.press("Enter")
    expect(button).to_have_text("Copied")
    line = page.evaluate("navigator.clipboard.readText()")
    ran = subprocess.run(["sh", "-c", line], capture_output=True, env=os.environ | environment, check=True)
    return line, json.loads(ran.stdout)


def ready(page):
    expect(page.locator("#timeline")).to_be_visible()
    return page


def test_the_frames_are_the_streams_and_are_played_in_turn(visit, server):
    page = visit(reduced_motion="no-preference", before=lambda page: page.clock.install(time=0))
    ready(page).clock.pause_at(3600)
    fields = {"n": 2, "seed": 5, "length": 8, "steps": 4}
    generate(page, **fields)
    stream = server.post("/sample", json=fields | {"stream": True}).text
    *steps, done = map(json.loads, re.findall("^data: (.*)", stream, re.MULTILINE))
    frames = [[[None] * 8] * 2]
    for step in steps:
        moved = {draft["index"]: draft["tokens"] for draft in step["drafts"]}
        frames.append([moved.get(index, row) for index, row in enumerate(frames[-1])])
    assert len(frames) > 2
    page.clock.run_for(50)
    for frame in frames:
        assert drafts(page) == frame
        page.clock.run_for(320)
    assert texts(page) == [each["text"] for each in done["samples"]]
    page.get_by_label("Frame").press("Home")
    page.get_by_label("Frame").press("ArrowRight")
    assert drafts(page) == frames[1]
    page.get_by_role("button", name="Replay").press("Enter")
    assert drafts(page) == frames[0]


def test_options_reach_the_server_unless_they_cannot_apply(visit, server):
    page = ready(visit())
    names = page.locator("#sampling [name]").evaluate_all("all => all.map(each => each.name)")
    assert {*names, "model", "stream", "timeout"} == set(SampleRequest.model_fields)
    assert disabled(page) == (always := {"guidance", "novel", "valid_only"}) | {"blank"}

    fields = {"n": 5, "seed": 1, "temperature": 2, "top_p": 0.9, "order": "confidence", "suffix": "c"}
    assert generate(page, **fields, prefix="ab") == served(server, **fields, prefix="ab")
    assert generate(page, template="a???", blank="?", exclude="bc") == ["aaaa"] * 5
    assert disabled(page) == always | {"prefix", "suffix", "length"}

    fields = {"n": 5, "seed": 1, "temperature": 2, "top_p": 0.9, "method": "flow", "prefix": "ab"}
    assert generate(page, method="flow", exclude="") == served(server, **fields)
    assert disabled(page) == always | {"steps", "corrector", "order", "suffix", "template", "blank"}
    assert generate(page, unique=True, loglik=True) == served(server, **fields, unique=True)
    expect(page.locator("#samples .hint")).to_have_text([re.compile(r"−\d+\.\d\d nats")] * 5)

    assert generate(page, prefix="z") == []
    message = server.post("/sample", json={"prefix": "z"}).json()["error"]["message"]
    expect(page.locator("#sampling [role=alert]")).to_have_text(message)

    page.get_by_label("Model").select_option("noisy")
    assert disabled(page) == always | {"order", "loglik", "prefix", "suffix", "length"}
    fields = {"n": 5, "seed": 1, "temperature": 2, "top_p": 0.9, "template": "a???", "blank": "?"}
    assert generate(page, unique=False) == served(server, model="noisy", **fields)
    page.get_by_label("Frame").press("Home")
    assert [None in row for row in drafts(page)] == [False] * 5


def test_surprise_is_a_number_and_a_colour_only_where_terms_are_conditional(visit, server):
    page = ready(visit())
    score(page, " abcabcca \n\nax")
    good, bad = server.post("/loglik", json={"sequences": ["abcabcca", "ax"], "per_token": True}).json()[
        "results"
    ]
    bits = [-term / math.log(2) for term in good["token_logliks"]]
    assert [*map(float, page.locator(".tile small").all_text_contents())] == pytest.approx(bits, abs=0.051)
    colours = page.locator(".tile").evaluate_all(
        "all => all.map(each => getComputedStyle(each).backgroundColor)"
    )
    lightness = [float(re.search(r"oklab\((\S+)", colour)[1]) for colour in colours]
    assert (
        lightness[bits.index(max(bits))]
        == min(lightness)
        < max(lightness)
        == lightness[bits.index(min(bits))]
    )
    expect(page.locator("#scores li")).to_contain_text([f"{-good['loglik']:.2f}", bad["error"]["message"]])

    for name, reason in ("mixed", "flow layers mix"), ("noisy", "lower bound"):
        page.get_by_label("Model").select_option(name)
        submit(page, "scoring")
        expect(page.locator("#scoring [role=status]")).to_contain_text(reason)
        assert (page.locator(".tile").count(), page.locator(".figures").count()) == (0, 1)


def test_markup_stays_text_and_the_copied_lines_run(visit):
    page = ready(visit())
    page.get_by_label("Model").select_option(label=MARKUP)
    assert page.locator("#sampling [name=label] option").all_text_contents()[1] == "<u>l</u>"
    shown = generate(page, n=3, prefix=" ".join(WORDS), label="two  spaces", guidance=2)
    assert [text.split()[:6] for text in shown] == [list(WORDS)] * 3
    line, reply = run_copied(page, "sampling")
    assert ([each["text"] for each in reply["samples"]], '"guidance":2' in line) == (shown, True)

    page.locator("#scoring [name=label]").select_option("<u>l</u>")
    score(page, " ".join(WORDS) + "\n<s>x</s>")
    assert page.locator(".tile b").all_text_contents() == list(WORDS)
    expect(page.locator("#scores li").last).to_contain_text("<s>x</s>'<s>x</s>' at position 0")
    result = run_copied(page, "scoring")[1]["results"][0]
    assert result["tokens"] == list(WORDS)
    expect(page.locator(".figures")).to_contain_text(f"{-result['loglik']:.2f}")
    assert page.locator("i, u, s, #samples b").count() == 0


def test_a_key_is_asked_for_and_never_shown(visit):
    with running(service_of(api_key=KEY)) as locked:
        page = visit(str(locked.base_url))
        for key in "wrong", KEY:
            expect(page.get_by_label("API key")).to_be_focused()
            page.keyboard.insert_text(key)
            page.keyboard.press("Enter")
            expect(page.locator("#trouble")).to_have_text(
                "" if key == KEY else "The server refused that key."
            )
        line, reply = run_copied(ready(page), "sampling", JUMPFLOW_API_KEY=KEY)
    assert [each["text"] for each in reply["samples"]] == texts(page)
    assert KEY not in line + page.content() + page.url


def test_it_works_behind_a_prefix_and_explains_failures(visit, server):
    def forward(route):
        request = route.request
        reply = server.request(request.method, request.url.partition("/tools")[2], content=request.post_data)
        route.fulfill(
            status=reply.status_code, content_type=reply.headers["content-type"], body=reply.content
        )

    page = ready(visit(f"{server.base_url}/tools/", lambda page: page.route("**/tools/**", forward)))
    assert "/tools/sample'" in page.locator("#sampling code").text_content()
    step = 'event: step\r\ndata: {"drafts": [{"index": 0, "tokens": [null]}]}\r\n\r\n: ping\r\n\r\n'
    error = json.dumps({"error": {"code": "any", "message": "not now"}})
    failures = {
        "The server answered 502.": {"status": 502, "body": "<h1>Bad gateway</h1>"},
        "not now (try again in 3 s)": {"status": 429, "body": error, "headers": {"Retry-After": "3"}},
        "not now": {"body": f"{step}event: error\ndata: {error}\n\n"},
        "The connection was lost before the samples were finished.": {"body": step},
        "The server cannot be reached.": None,
    }
    for message, reply in failures.items():
        page.route(
            "**/sample", lambda route, _, reply=reply: route.fulfill(**reply) if reply else route.abort()
        )
        assert generate(page) == []
        expect(page.locator("#sampling [role=alert]")).to_have_text(message)


def test_a_phone_needs_no_sideways_scrolling_and_a_keyboard_no_mouse(visit, server):
    page = ready(visit(viewport={"width": 320, "height": 640}, color_scheme="dark"))
    for key in "Tab", "Tab", "3", "Tab", "Tab", "b", "Tab", "Tab", "Tab", "Enter", "Tab", "7", "Enter":
        page.keyboard.press(key)
    expect(page.locator("#samples .text")).to_have_text(served(server, n=3, prefix="b", seed=7))
    score(page, "abcabcab\n" + "x" * 300)
    parts = page.locator("header, .card, label, li, button").filter(visible=True)
    assert max(parts.evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")) <= 320
    assert page.evaluate("document.documentElement.scrollWidth") == 320
