"""The options of /sample, together and apart, over HTTP."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from jumpflow.models import checkpoint
from jumpflow.models.fingerprints import all_fingerprints
from tests.support import random_model, running, service_of

KNOWN = ["a", "b", "aa", "ab", "ba", "cab"]
OPTIONS = [
    {"steps": 1},
    {"length": 6},
    {"temperature": 0.7},
    {"top_p": 0.9},
    {"loglik": True},
    {"method": "flow"},
    {"corrector": 2},
    {"order": "confidence"},
    {"prefix": "ab"},
    {"suffix": "a"},
    {"template": "a?b???", "blank": "?"},
    {"label": "x"},
    {"label": "y", "guidance": 2},
    {"exclude": ["c"]},
    {"unique": True},
    {"novel": True},
]
REFUSED = [
    *({"method", other} for other in ("steps", "corrector", "order", "suffix", "template", "guidance")),
    *({"template", other} for other in ("length", "prefix", "suffix")),
]


def steerable(name, source):
    model = random_model(name, source=source, labels=("x", "y"), layers=())
    return replace(model, fingerprints=all_fingerprints([model.tokenizer.encode(KNOWN, 8)[0]]))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "mask.safetensors"
    checkpoint.save(steerable("mask", "mask"), path)
    with running(
        service_of(checkpoint.load(path), steerable("uniform", "uniform"), random_model())
    ) as client:
        yield client


def texts(client, **fields):
    reply = client.post("/sample", json={"seed": 0, **fields})
    assert reply.status_code == 200, (fields, reply.text)
    return [sample["text"] for sample in reply.json()["samples"]]


def refusal(client, route="/sample", **fields):
    reply = client.post(route, json=fields)
    assert reply.status_code == 422, fields
    return reply.json()["error"]


def obeys(text, fields):
    template = fields.get("template", "?" * fields.get("length", len(text)))
    return (
        all(given in ("?", letter) for given, letter in zip(template, text, strict=True))
        and text.startswith(fields.get("prefix", ""))
        and text.endswith(fields.get("suffix", ""))
        and not set(text) & set(fields.get("exclude", []))
        and not (fields.get("novel") and text in KNOWN)
    )


@pytest.mark.parametrize("model", ["mask", "uniform"])
def test_every_pair_of_options_works_alone_and_in_a_crowd_or_is_refused_by_name(client, model):
    working = []
    for first, second in itertools.combinations(OPTIONS, 2):
        fields = {"model": model, **first, **second}
        clashes = [pair for pair in [*REFUSED, *[{"order"}] * (model == "uniform")] if pair <= fields.keys()]
        if clashes:
            assert refusal(client, **fields)["message"].partition(":")[0] in set().union(*clashes)
        else:
            working.append(fields if "method" in fields else {"steps": 5, **fields})
    with ThreadPoolExecutor(16) as pool:
        crowded = list(pool.map(lambda fields: texts(client, n=3, **fields), working))
    for fields, three in zip(working, crowded, strict=True):
        assert len(set(three) if "unique" in fields else three) == 3
        assert all(obeys(text, fields) for text in three), (fields, three)
        assert texts(client, **fields) == three[:1], fields


@pytest.mark.parametrize("model", ["mask", "uniform"])
def test_a_template_with_no_blanks_takes_no_pass(client, model):
    reply = client.post("/sample", json={"model": model, "template": "cab", "n": 2, "corrector": 1}).json()
    assert (reply["samples"], reply["usage"]["passes"]) == ([{"text": "cab", "length": 3}] * 2, 0)


def test_unique_and_novel_keep_the_first_that_pass(client):
    plain = texts(client, n=400, steps=4)
    assert set(plain[:40]) & set(KNOWN) and len(set(plain[:40])) < 40
    assert texts(client, n=40, steps=4, unique=True) == list(dict.fromkeys(plain))[:40]
    assert texts(client, n=40, steps=4, novel=True) == [text for text in plain if text not in KNOWN][:40]


def test_a_model_that_cannot_supply_enough_says_how_many_it_found(client):
    assert refusal(client, n=4, length=1, unique=True, temperature=9) == {
        "code": "too_few",
        "message": "unique: only 3 of 4 samples passed in 240 tries; "
        "ask for fewer, give less of the text or raise the temperature",
    }
    assert "only 0 of 1" in refusal(client, template="cab", novel=True)["message"]


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"prefix": "a!"}, "prefix: '!'"),
        ({"suffix": "!"}, "suffix: '!'"),
        ({"template": "a?"}, "template: '?'"),
        ({"template": ""}, "template: must not be empty"),
        ({"template": "_" * 9}, "template (its tokens): must be at most 8"),
        ({"prefix": "aa", "suffix": "a", "length": 2}, "prefix and suffix (their tokens): must be at most 2"),
        ({"prefix": "a" * 60_000}, "prefix (its characters): must be at most"),
        ({"blank": "?"}, "blank: needs a template"),
        ({"guidance": 2}, "guidance: needs a label"),
        ({"label": "w"}, "label: 'w' is not one of this model's: x, y"),
        ({"exclude": ["a", "b", "c"]}, "exclude: leaves no token"),
        ({"exclude": ["ab"]}, "exclude: "),
        ({"exclude": [""]}, "exclude."),
        ({"stream": True, "unique": True}, "unique: cannot go with stream"),
        ({"valid_only": True}, "valid_only: "),
        ({"model": "toy", "label": "x"}, "label: model 'toy' has no labels"),
        ({"model": "toy", "novel": True}, "novel: model 'toy' was trained without --fingerprints"),
        ({"model": "toy", "method": "flow", "prefix": "a"}, "prefix: the flow of 'toy'"),
        ({"model": "toy", "method": "flow", "exclude": ["a"]}, "exclude: the flow of 'toy'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(client, fields, start):
    assert refusal(client, **fields)["message"].startswith(start)


def test_scores_take_a_label(client):
    def result(**fields):
        return client.post("/loglik", json={"sequences": ["abc", "!"], **fields}).json()["results"][0]

    assert len({result(method="elbo", seed=0, label=label)["loglik"] for label in (None, "x", "y")}) == 3
    labelled = result(label="x")
    assert labelled["percentile"] == 100 * np.mean(np.array([0.5, 1, 1.5, 2]) > labelled["bits_per_token"])
    for label in None, "y":
        (sample,) = client.post("/sample", json={"template": "abc", "loglik": True, "label": label}).json()[
            "samples"
        ]
        assert sample["loglik"] == pytest.approx(result(label=label)["loglik"], abs=1e-4)
    assert refusal(client, "/loglik", sequences=["a"], label="w")["code"] == "unknown_label"
    assert client.post("/loglik", json={"sequences": ["!"]}).json()["results"][0]["loglik"] is None
