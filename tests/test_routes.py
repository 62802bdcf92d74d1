"""The contract, over a real socket."""

import itertools
import json
import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jumpflow.service.settings import Limits
from tests.support import assert_follows, random_model, running, service_of


def post(client, route, **body):
    reply = client.post(route, json=body)
    assert reply.status_code == 200, reply.text
    return json.loads(reply.text, parse_constant=pytest.fail)


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_an_empty_request_samples_the_first_model_and_returns_a_seed_that_repeats_it(client):
    reply = post(client, "/sample")
    (sample,) = reply["samples"]
    assert (reply["model"], reply["revision"], reply["steps"]) == ("toy", "0" * 12, 64)
    assert len(sample["text"]) == sample["length"] == reply["usage"]["tokens"] >= reply["usage"]["passes"] > 0
    assert post(client, "/sample", seed=reply["seed"]) == reply


@pytest.mark.parametrize("body", [b"", b"{}", b'\xef\xbb\xbf{"n": 1}', b'{"seed": null}'])
def test_a_body_is_json_whatever_its_content_type(client, body):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert len(client.post("/sample", content=body, headers=headers).json()["samples"]) == 1


OPTIONS = {
    "steps": 1,
    "length": 8,
    "temperature": 0,
    "top_p": 0.5,
    "loglik": True,
    "seed": 2**64 - 1,
    "method": "flow",
    "corrector": 2.5,
    "order": "confidence",
}


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("model", ["toy", "noisy"])
def test_every_pair_of_options_works_or_is_refused_by_name(client, model, n):
    for pair in itertools.combinations(OPTIONS.items(), 2):
        body = dict(pair)
        unfit = (
            {"steps", "corrector", "order"} if "method" in body else {"order"} if model == "noisy" else set()
        )
        if refused := unfit & set(body):
            error = client.post("/sample", json={"model": model, "n": n, **body}).json()["error"]
            assert error["message"].startswith(f"{refused.pop()}: ")
            continue
        samples = post(client, "/sample", model=model, n=n, **body)["samples"]
        assert len(samples) == n
        assert all(
            set(each["text"]) <= set("abc") and len(each["text"]) == each["length"] for each in samples
        )


@pytest.mark.parametrize("option", OPTIONS)
def test_no_option_is_ignored(client, option):
    plain = {"n": 30, "seed": 1}
    assert (
        post(client, "/sample", **plain | {option: OPTIONS[option]})["samples"]
        != post(client, "/sample", **plain)["samples"]
    )


@pytest.mark.parametrize("model", ["toy", "noisy"])
def test_a_seed_gives_the_same_reply_alone_and_in_a_crowd(client, model):
    bodies = [
        {"model": model, "seed": i, "n": 1 + i**3 % 50, "steps": 1 + 3 * i, "top_p": 1 - i % 2 / 4}
        for i in range(24)
    ]
    bodies += [{"model": model, "seed": i, "n": i, "method": "flow"} for i in range(1, 9)]
    bodies += [{"model": model, "seed": i, "n": i, "corrector": i / 2} for i in range(1, 5)]
    alone = [post(client, "/sample", **body) for body in bodies]
    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(lambda body: post(client, "/sample", **body), bodies)) == alone


def test_sampled_lengths_follow_the_scored_ones(client):
    scores = post(client, "/loglik", sequences=["a" * n for n in range(1, 9)], per_token=True)["results"]
    lengths = [each["length"] for each in post(client, "/sample", n=5000, steps=1, seed=0)["samples"]]
    assert_follows(lengths, {each["length"]: math.exp(each["length_loglik"]) for each in scores})


def test_a_samples_loglik_is_what_loglik_gives(client):
    samples = post(client, "/sample", n=400, loglik=True, seed=0)["samples"]
    results = post(client, "/loglik", sequences=[each["text"] for each in samples])["results"]
    assert [each["loglik"] for each in samples] == pytest.approx(
        [each["loglik"] for each in results], abs=1e-3
    )


def test_served_probabilities_sum_to_one(client):
    texts = ["".join(letters) for n in range(1, 9) for letters in itertools.product("abc", repeat=n)]
    reply = post(client, "/loglik", sequences=texts)
    assert reply["exact"] is True
    assert sum(math.exp(each["loglik"]) for each in reply["results"]) == pytest.approx(1, abs=1e-4)


def test_the_flows_samples_follow_loglik(client):
    reply = post(client, "/sample", model="toy", method="flow", n=10_000, seed=0)
    draws = [each["text"] for each in reply["samples"]]
    texts = sorted(set(draws))
    scores = post(client, "/loglik", sequences=texts)["results"]
    assert_follows(draws, {text: math.exp(each["loglik"]) for text, each in zip(texts, scores, strict=True)})
    assert (reply["steps"], reply["usage"]["passes"]) == (None, 3 * reply["usage"]["tokens"])


@pytest.mark.parametrize(("model", "steps"), [("sampler", None), ("noisy", 64)])
def test_the_bound_is_not_exact_and_has_an_honest_standard_error(client, model, steps):
    body = {"model": model, "method": "elbo", "sequences": ["!", *["abca"] * 300]}
    reply = post(client, "/loglik", **body)
    bad, *results = reply["results"]
    assert (reply["exact"], reply["draws"], reply["steps"], bad["loglik"]) == (False, 64, steps, None)
    again = post(client, "/loglik", **body, seed=reply["seed"])["results"][1:]
    assert [each["loglik"] for each in again] == pytest.approx([each["loglik"] for each in results], abs=1e-3)

    results = post(client, "/loglik", **body, seed=0)["results"][1:]
    claimed = statistics.fmean(each["stderr"] ** 2 for each in results) ** 0.5
    assert statistics.stdev(each["loglik"] for each in results) == pytest.approx(claimed, rel=0.2)


def test_a_scores_figures_agree(client):
    for score in post(client, "/loglik", sequences=["abca", "c", "bbbbbb"], per_token=True)["results"]:
        assert len(score["tokens"]) == len(score["token_logliks"]) == score["length"]
        assert sum(score["token_logliks"]) + score["length_loglik"] == pytest.approx(score["loglik"])
        assert score["bits_per_token"] == pytest.approx(
            -score["loglik"] / math.log(2) / (score["length"] + 1)
        )
        assert score["percentile"] == 25 * sum(bits > score["bits_per_token"] for bits in (1, 2, 3, 4))
        assert score["token_terms"] == "latent"


def test_a_sequence_that_cannot_be_scored_gets_its_own_error(client):
    results = post(client, "/loglik", sequences=["ab!", "ab", "", "a" * 9, " a", "ab"])["results"]
    codes = [each.get("error", {}).get("code") for each in results]
    assert codes == ["unknown_token", None, "empty", "too_long", "unknown_token", None]
    assert [each["loglik"] is None for each in results] == [code is not None for code in codes]
    assert results[0]["error"]["message"] == "'!' at position 2 is not in this model's vocabulary"
    assert post(client, "/loglik", sequences=["!"], per_token=True)["results"][0]["loglik"] is None
    assert post(client, "/loglik", sequences=[])["results"] == []


def test_composed_and_decomposed_accents_score_alike(client):
    composed, decomposed = post(client, "/loglik", model="scorer", sequences=["é" * 8, "e\u0301" * 8])[
        "results"
    ]
    assert composed["loglik"] == pytest.approx(decomposed["loglik"])


ELBO = b'{"sequences": ["a"], "method": "elbo", %s}'


@pytest.mark.parametrize(
    ("route", "body", "status", "code", "words"),
    [
        ("/sample", b'{"temprature": 1}', 422, "invalid_request", "temprature"),
        ("/sample", b'{"n": 0}', 422, "invalid_request", "n: "),
        ("/sample", b'{"n": true}', 422, "invalid_request", "n: "),
        ("/sample", b'{"n": 10001}', 422, "invalid_request", "n: must be at most 10000"),
        (
            "/sample",
            b'{"steps": 1' + b"0" * 99 + b"}",
            422,
            "invalid_request",
            "steps: must be at most 16384",
        ),
        ("/sample", b'{"length": 9}', 422, "invalid_request", "length: must be at most 8"),
        ("/sample", b'{"seed": 18446744073709551616}', 422, "invalid_request", "seed"),
        ("/sample", b'{"temperature": NaN}', 422, "invalid_request", "temperature"),
        ("/sample", b'{"top_p": 1e999}', 422, "invalid_request", "top_p"),
        ("/sample", b'{"model": "nope"}', 404, "unknown_model", "toy, noisy, sampler, scorer"),
        ("/sample", b'{"model": "scorer"}', 422, "no_denoiser", "scorer"),
        ("/sample", b'{"model": "sampler", "loglik": true}', 422, "no_flow", "sampler"),
        ("/sample", b"[]", 422, "invalid_request", "the body"),
        ("/sample", b"n=3", 400, "invalid_json", "JSON"),
        ("/sample", b'{"\\ud800": 1}', 400, "invalid_json", "JSON"),
        ("/loglik", b'{"sequences": ["\\ud800"]}', 400, "invalid_json", "JSON"),
        ("/loglik", b'{"sequences": ["\xff"]}', 400, "invalid_json", "UTF-8"),
        pytest.param("/loglik", b"[" * 100_000, 400, "invalid_json", "JSON", id="nesting"),
        ("/loglik", b"{}", 422, "invalid_request", "sequences"),
        ("/loglik", b'{"sequences": ["a", NaN]}', 422, "invalid_request", "sequences.1"),
        ("/loglik", b'{"model": "sampler", "sequences": ["a"]}', 422, "no_flow", "sampler"),
        ("/sample", b'{"model": "sampler", "method": "flow"}', 422, "no_flow", '"dfm"'),
        ("/sample", b'{"method": "elbo"}', 422, "invalid_request", "method: "),
        ("/sample", b'{"corrector": -1}', 422, "invalid_request", "corrector: "),
        ("/loglik", b'{"sequences": [], "draws": 9}', 422, "invalid_request", "draws: does not apply"),
        ("/loglik", b'{"sequences": [], "seed": 0}', 422, "invalid_request", "seed: does not apply"),
        ("/loglik", ELBO % b'"per_token": true', 422, "invalid_request", "per_token: does not apply"),
        ("/loglik", ELBO % b'"draws": 1', 422, "invalid_request", "draws: "),
        ("/loglik", ELBO % b'"draws": 16385', 422, "invalid_request", "draws: must be at most 16384"),
        ("/loglik", ELBO % b'"model": "scorer"', 422, "no_denoiser", "scorer"),
        ("/nowhere", b"{}", 404, "not_found", "/docs"),
        ("/models", b"{}", 405, "method_not_allowed", "/docs"),
    ],
)
def test_a_bad_request_gets_the_contracts_error(client, route, body, status, code, words):
    reply = client.post(route, content=body)
    error = json.loads(reply.content.decode(), parse_constant=pytest.fail)["error"]
    assert (reply.status_code, error["code"]) == (status, code)
    assert words in error["message"]


def test_sizes_are_refused_just_past_their_limits():
    with running(service_of(limits=Limits(max_sequences=2, max_tokens=8, max_body_bytes=60))) as client:
        bound = {"sequences": ["aa"], "method": "elbo"}
        for route, fits, too_large, limit in [
            ("/loglik", {"sequences": ["a"] * 2}, {"sequences": ["a"] * 3}, 2),
            ("/loglik", {"sequences": ["aaaa"] * 2}, {"sequences": ["aaaa", "aaaaa"]}, 8),
            ("/loglik", bound | {"draws": 4}, bound | {"draws": 5}, 8),
            ("/sample", {"n": 2, "length": 4}, {"n": 3, "length": 3}, 8),
        ]:
            post(client, route, **fits)
            reply = client.post(route, json=too_large)
            assert (reply.status_code, f"at most {limit}" in reply.text) == (413, True)
        assert client.post("/sample", content=b"{}".ljust(60)).status_code == 200
        assert client.post("/sample", content=b"{}".ljust(61)).status_code == 413
        assert client.post("/sample", content=iter([b"{}", b" " * 59])).status_code == 413


def test_models_says_what_each_can_do(client):
    reply = client.get("/models").json()
    toy, _, sampler, scorer = reply["models"]
    assert toy.items() >= {"name": "toy", "max_length": 8, "labels": [], "precision": "float32"}.items()
    assert (toy["methods"], sampler["methods"], scorer["methods"]) == (
        ["dfm", "flow", "elbo"],
        ["dfm", "elbo"],
        ["flow"],
    )
    assert reply["limits"]["max_samples"] == 10_000


def test_the_examples_in_the_docs_work_for_the_models_served():
    models = random_model("scorer", "xy", 2, denoiser=False), random_model("sampler", flow=False)
    with running(service_of(*models)) as client:
        assert "/openapi.json" in client.get("/docs").text
        paths = client.get("/openapi.json").json()["paths"]
        for route in "/sample", "/loglik":
            example = paths[route]["post"]["requestBody"]["content"]["application/json"]["example"]
            assert "error" not in json.dumps(post(client, route, **example))


def test_metrics_count_what_happened_in_a_bounded_number_of_series():
    with running(service_of()) as client:
        usage = post(client, "/sample", n=5, steps=100)["usage"]
        post(client, "/loglik", sequences=["ab", "abc"])
        client.post("/sample", json={"model": "first"}), client.get("/first"), metrics(client)
        seen = metrics(client)
        assert all(name.startswith("jumpflow_") for name, *_ in seen)
        assert (
            seen["jumpflow_requests_total", "/sample", "200"]
            == seen["jumpflow_requests_total", "/sample", "404"]
            == 1
        )
        assert seen["jumpflow_request_seconds_count", "/sample"] == 2
        assert seen["jumpflow_passes_total", "toy"] == usage["passes"]
        assert seen["jumpflow_passes_skipped_total", "toy"] == 500 - usage["passes"]
        assert seen["jumpflow_tokens_total", "sample", "toy"] == usage["tokens"]
        assert seen["jumpflow_tokens_total", "loglik", "toy"] == 5
        assert seen["jumpflow_batch_size_sum", "loglik", "toy"] == 2
        assert seen["jumpflow_queue_seconds_count", "sample", "toy"] == 1
        assert seen[("jumpflow_queue_depth",)] == 0
        client.post("/sample", json={"model": "second"}), client.get("/second")
        assert metrics(client).keys() == seen.keys()
