"""`--from` a masked language model, against `transformers` itself."""

import copy
import json
import re
import subprocess
import sys
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.graphs import Bucketed
from jumpflow.models.runtime import accelerate
from jumpflow.training.converting import convert_tokenizer
from jumpflow.training.trainer import Request, train
from tests.masked_models import FAMILIES, LINES, PROTEINS, save_masked_model
from tests.probing import code_of
from tests.steady import minutes_for, steady_clock
from tests.support import CPU, running, service_of

SUBWORDS = "bert", "roberta", "xlm-roberta"  # one for each scheme


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    @cache
    def convert(family, **settings):
        folder = tmp_path_factory.mktemp(family)
        original, tokenizer = save_masked_model(family, hub := folder / "hub", **settings)
        lines, data, out = (
            PROTEINS if family == "esm" else LINES,
            folder / "lines.txt",
            folder / "m.safetensors",
        )
        data.write_text("\n".join(lines))
        train(Request(data, out, minutes=0, max_length=40, origin=str(hub)), CPU)
        return SimpleNamespace(**locals())

    return convert


@pytest.fixture(scope="module", params=SUBWORDS)
def served(request, converted):
    with running(service_of(checkpoint.load(converted(request.param).out))) as client:
        yield client


def texts(client, n=200, **body):
    reply = client.post("/sample", json={"n": n, "seed": 0, "temperature": 3, **body})
    assert reply.is_success, reply.text
    return [sample["text"] for sample in reply.json()["samples"]]


@pytest.mark.parametrize(
    ("family", "settings"), [*((each, {}) for each in FAMILIES), ("bert", {"tie_word_embeddings": False})]
)
@torch.no_grad()
def test_the_logits_are_the_originals_on_every_path(converted, family, settings):
    made = converted(family, **settings)
    model, (plain, ids) = checkpoint.load(made.out), convert_tokenizer(made.tokenizer)
    columns = [ids[plain.vocabulary.index(token)] for token in model.tokenizer.vocabulary]
    data, errors = model.tokenizer.encode(made.lines[:4], 40)
    assert not errors
    hidden, expected = np.random.default_rng(0).random(len(data.tokens)) < 0.4, []
    for line, own in zip(made.lines, np.split(hidden, data.starts[1:]), strict=False):
        row = made.tokenizer(line, return_tensors="pt")["input_ids"]
        row[0, 1:-1][own] = made.tokenizer.mask_token_id
        expected.append(made.original(input_ids=row).logits[0, 1:-1][own][:, columns])

    noisy = torch.from_numpy(np.where(hidden, len(columns), data.tokens))
    fast = copy.deepcopy(model.denoiser)
    accelerate(fast, threads=1)
    for denoise in model.denoiser.packed, fast.packed, Bucketed(model.denoiser, compiled=False):
        logits = denoise(noisy, data.lengths, np.zeros(4), np.flatnonzero(hidden))
        torch.testing.assert_close(logits, torch.cat(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_text_comes_back_as_it_was_and_no_token_is_special(converted, family):
    made = converted(family)
    tokenizer = checkpoint.load(made.out).tokenizer
    assert tokenizer.decode(tokenizer.encode(made.lines, 40)[0]) == made.lines
    special = {*made.tokenizer.all_special_tokens, "[unused0]", "<null_1>", "\n"}
    assert not special & {token.removeprefix(" ") for token in tokenizer.vocabulary}


def test_special_tokens_are_never_drawn(served):
    drawn = texts(served, 500, length=20, steps=2, temperature=10)
    assert not any(
        re.search(r"\[(PAD|UNK|CLS|SEP|MASK|unused0)]|<(pad|unk|mask)>|##|\n", each) for each in drawn
    )


def test_a_blank_after_a_space_is_a_word_and_one_after_a_letter_is_the_rest_of_it(served):
    for text in texts(served, template="the _ walked."):
        assert re.fullmatch(r"the \S+ ?walked\.", text), text  # no space after a bracket that opens
    for text in texts(served, template="the walk_ is"):
        assert re.fullmatch(r"the walk.+is", text, re.DOTALL) and not text.startswith("the walk "), text
    for text in texts(served, template="_ed to"):
        assert text.endswith("ed to") and not text.startswith(" "), text


def test_a_prefix_and_a_suffix_survive_with_their_spaces(served):
    for text in texts(served, prefix="the cat ", suffix="park", length=12):
        assert text.startswith("the cat ") and re.search(r"[ \['\]]park$", text), text


def test_an_excluded_word_is_gone_with_a_space_and_without(served):
    def drawn(**body):
        events = served.post("/sample", json={"n": 100, "length": 12, "seed": 0, "temperature": 9, **body})
        return {word for sample in events.json()["samples"] for word in sample["text"].split()}

    assert "a" in drawn() and "a" not in drawn(exclude=["a"])


def test_there_is_no_flow_and_the_reply_points_to_the_bound(served):
    reply = served.post("/loglik", json={"sequences": ["the cat"]})
    assert code_of(reply) == "no_flow" and '"elbo"' in reply.json()["error"]["message"]
    body = {"sequences": ["the cat", "the cat\0"], "method": "elbo"}
    known, unknown = served.post("/loglik", json=body).json()["results"]
    assert known["loglik"] < 0
    assert unknown["error"]["code"] == "unknown_token"


def test_a_special_tokens_name_in_a_users_text_is_only_text(converted):
    tokenizer = checkpoint.load(converted("bert").out).tokenizer
    assert tokenizer.decode(tokenizer.encode(["a [MASK]"], 40)[0]) == ["a [mask]"]


def test_it_serves_without_transformers(converted):
    program = (
        "import sys; sys.modules['transformers'] = sys.modules['huggingface_hub'] = None; "
        "from jumpflow.cli import main; main()"
    )
    arguments = "sample", converted("roberta").out, "--template", "the _"
    assert subprocess.check_output([sys.executable, "-c", program, *arguments]).startswith(b"the ")


@pytest.mark.parametrize("family", ["distilbert", "esm"])
def test_tuning_lowers_the_bound(converted, family, tmp_path, monkeypatch):
    made, out = converted(family), tmp_path / "tuned.safetensors"
    steady_clock(monkeypatch)
    request = Request(made.data, out, made.data, minutes_for(60), max_length=40, origin=str(made.hub))
    before = train(Request(made.data, out, made.data, 0, max_length=40, origin=str(made.hub)), CPU)
    after = train(request, CPU)
    bounds = [each.report["validation"]["bound_bits_per_token"] for each in (before, after)]
    assert bounds[1] < bounds[0] - 0.5 and after.flow is None
    assert checkpoint.load(out).report["from"] == "hub"


def test_rows_that_its_tokenizer_cannot_write_are_counted(converted, jumpflow, tmp_path):
    (data := tmp_path / "data.txt").write_text("\n".join([*LINES, "the ☃"]), "utf-8")
    run = jumpflow(
        "train", data, "--from", converted("bert").hub, "--minutes", 0, "--out", tmp_path / "m.safetensors"
    )
    assert not run.status and "Left out 1 of the 21 rows" in run.err and "cannot write" in run.err


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"model_type": "gpt2"}, [], "'gpt2'"),
        ({"auto_map": {"AutoModelForMaskedLM": "theirs.Model"}}, [], "code of its own"),
        ({"hidden_act": "relu"}, [], "hidden_act is 'relu'"),
        ({"num_hidden_layers": 3}, [], "it lacks"),
        ({"intermediate_size": 32}, [], "does not describe its weights"),
        ("model.safetensors", [], "no model.safetensors"),
        ("config.json", [], "config.json"),
        ("tokenizer.json", [], "tokenizer"),
        ({}, ["--only", "flow"], "no flow"),
        ({}, ["--layers", 1], "--layers shapes the flow"),
        ({}, ["--source", "uniform"], "drop --source"),
        ({}, ["--tokens", "char"], "drop --tokens"),
        ({}, ["--max-length", 63], "at most 62"),
    ],
)
def test_what_cannot_work_is_refused_by_name(converted, jumpflow, tmp_path, change, flags, words):
    made, (hub, out) = converted("bert"), (tmp_path / "hub", tmp_path / "m.safetensors")
    hub.mkdir()
    for file in made.hub.iterdir():
        if file.name != change:
            (hub / file.name).write_bytes(file.read_bytes())
    if isinstance(change, dict):
        (hub / "config.json").write_text(json.dumps(json.loads((hub / "config.json").read_text()) | change))
    (hub / "theirs.py").write_text(f"open({str(out)!r}, 'w')")
    run = jumpflow("train", made.data, "--from", hub, "--minutes", 0, "--out", out, *flags)
    assert words in run.status and not out.exists()
