"""Given tokens, labels, guidance and exclusion, against enumeration."""

import asyncio
import itertools
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

from jumpflow.models.graphs import Bucketed
from jumpflow.models.infilling import MOST_PROBES, posterior, probe_lengths
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.randomness import sample_keys
from jumpflow.models.runs import Options
from jumpflow.models.runtime import accelerate
from jumpflow.models.sampler import Sampler
from jumpflow.models.tokenizer import BLANK
from jumpflow.schemas import LoglikRequest, SampleRequest
from jumpflow.training.denoising import WITH_GIVEN, held_clean
from tests.euler import arbitrary_denoiser, euler_law, true_denoiser
from tests.support import (
    BACKWARD,
    CPU,
    all_rows,
    assert_follows,
    random_denoiser,
    random_model,
    random_pass,
    service_of,
    unpack,
)

LABELS = "x", "y", "z"


def draws(denoise, source, vocab, length, options, label=None, count=20_000):
    labels = None if label is None else np.full(count, label)
    sampler = Sampler(denoise, source, vocab, CPU)
    return unpack(sampler.sample(sample_keys(0, count), np.full(count, length), options, 10**6, labels))


def answers(model, *requests):
    async def run():
        async with service_of(model, batch_tokens=50_000) as service:
            return [
                await (service.sample if isinstance(each, SampleRequest) else service.loglik)(each)
                for each in requests
            ]

    return asyncio.run(run())


def texts(reply):
    return [sample["text"] for sample in reply["samples"]]


def normalized(weights):
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items()}


def every_text(letters="ab", longest=4):
    return ["".join(row) for size in range(1, longest + 1) for row in itertools.product(letters, repeat=size)]


@pytest.mark.parametrize("options", [{}, {"corrector": 3}])
def test_filled_tokens_follow_the_conditional_law(options):
    rows = all_rows(3, 4)
    law = dict(zip(rows, np.random.default_rng(0).dirichlet([0.5] * len(rows)), strict=True))
    template = Options(4096, prefix=[BLANK, 2, BLANK, BLANK], **options)
    drawn = draws(true_denoiser(law, "mask", 3), "mask", 3, 4, template, count=6000)
    assert_follows(drawn, normalized({row: chance for row, chance in law.items() if row[1] == 2}))


def test_confidence_order_chooses_among_the_blanks_alone():
    options = Options(8, corrector=4, by_confidence=True, prefix=[1], suffix=[0])
    sampler, seen = Sampler(None, "mask", 3, CPU), []

    def denoise(tokens, lengths, *rest):
        seen.append(tokens.view(-1, 5)[:, [0, -1]].unique(dim=0).tolist())
        return arbitrary_denoiser(3, False)(tokens, lengths, *rest)

    samples = replace(sampler, denoise=denoise).sample(sample_keys(0, 200), np.full(200, 5), options)
    assert samples.tokens.max() < 3 and all(ends == [[1, 0]] for ends in seen)


@pytest.mark.parametrize("corrector", [0, 4])
def test_the_uniform_denoiser_always_sees_given_tokens_marked_as_clean(corrector):
    seen = set()

    def denoise(tokens, lengths, *rest):
        seen.update(tokens.view(-1, 3)[:, 1].tolist())
        return arbitrary_denoiser(3, True)(tokens, lengths, *rest)

    drawn = draws(
        denoise, "uniform", 3, 3, Options(9, corrector=corrector, prefix=[BLANK, 2, BLANK]), count=99
    )
    assert seen == {2 + 3 + 1} and {row[1] for row in drawn} == {2}


def test_training_holds_prefixes_suffixes_and_scattered_tokens_clean():
    held = held_clean(np.full(20_000, 4), np.random.default_rng(0)).reshape(-1, 4)
    assert set(map(tuple, held.astype(int).tolist())) == set(all_rows(2, 4)) - {(1, 1, 1, 1)}
    assert held.any(1).mean() == pytest.approx(WITH_GIVEN * 3 / 4, abs=0.01)


@pytest.mark.parametrize("source", ["mask", "uniform"])
@pytest.mark.parametrize("weight", [0.5, 1, 3])
def test_guidance_and_exclusion_follow_eulers_law_for_their_logits(source, weight):
    plain = arbitrary_denoiser(3, source == "uniform")

    def by_label(tokens, lengths, levels, wanted, labels):
        logits, labelled = plain(tokens, lengths, levels, wanted), torch.tensor(labels.repeat(lengths) == 1)
        return torch.where(labelled[wanted, None], logits.cos(), logits)

    def by_formula(*arguments):
        logits = plain(*arguments)
        return logits + weight * (logits.cos() - logits) - torch.tensor([torch.inf, 0, 0])

    drawn = draws(by_label, source, 3, 3, Options(3, guidance=weight, excluded=np.array([0])), label=1)
    assert_follows(drawn, euler_law(by_formula, source, 3, 3, 3))


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_labels_reach_the_denoiser_however_it_is_run(source):
    denoiser, arguments = random_denoiser(source, labels=2), random_pass([5, 5, 5], 1)
    labels, every = np.array([1, -1, 0]), np.arange(15)
    tokens, lengths, levels, _ = arguments
    alone = [
        denoiser.packed(
            row, lengths[:1], levels[[index]], every[:5], None if label < 0 else np.array([label])
        )
        for index, (row, label) in enumerate(zip(tokens.split(5), labels, strict=True))
    ]
    assert not torch.allclose(torch.cat(alone), denoiser.packed(tokens, lengths, levels, every), atol=1e-2)
    results = [each(tokens, lengths, levels, every, labels) for each in (denoiser.packed, Bucketed(denoiser))]
    accelerate(denoiser, 1)
    for result in *results, denoiser.packed(tokens, lengths, levels, every, labels):
        torch.testing.assert_close(result, torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layers", [(), [("rank", BACKWARD)]])
def test_a_labelled_flow_sums_to_one_and_samples_what_it_scores(layers):
    model, every = random_model("toy", "ab", 4, labels=LABELS, layers=layers), every_text()
    scored = answers(
        model, *(LoglikRequest(sequences=every, label=each, per_token=True) for each in (None, *LABELS))
    )
    summed, *by_label = (np.exp([result["loglik"] for result in reply["results"]]) for reply in scored)
    assert np.sum(by_label, 1) == pytest.approx(1, abs=1e-5)
    assert np.abs(by_label[0] - by_label[1]).sum() > 0.1
    assert summed == pytest.approx(np.array(model.label_shares) @ by_label, rel=1e-4)
    for result in scored[0]["results"]:
        assert sum(result["token_logliks"]) + result["length_loglik"] == pytest.approx(result["loglik"])

    drawn = answers(
        model, *(SampleRequest(n=10_000, seed=0, method="flow", label=each) for each in (None, "y"))
    )
    for reply, law in zip(drawn, (summed, by_label[1]), strict=True):
        assert_follows(texts(reply), dict(zip(every, law, strict=True)))


@pytest.mark.parametrize("fields", [{}, {"label": "z"}, {"length": 3}])
def test_the_flow_continues_a_prefix_by_its_exact_conditional(fields):
    model = random_model("toy", "ab", 4, labels=LABELS, layers=())
    every = [
        text for text in every_text() if text[:2] == "ba" and len(text) == fields.get("length", len(text))
    ]
    scored, drawn = answers(
        model,
        LoglikRequest(sequences=every, label=fields.get("label")),
        SampleRequest(n=10_000, seed=0, method="flow", prefix="ba", **fields),
    )
    law = {text: math.exp(result["loglik"]) for text, result in zip(every, scored["results"], strict=True)}
    assert_follows(texts(drawn), normalized(law))


def test_a_prefix_and_a_suffix_weigh_the_lengths():
    """The true denoiser of a known law stands in for the network."""
    every = every_text()
    law = dict(zip(every, np.random.default_rng(1).dirichlet([0.2] * len(every)), strict=True))
    by_length = defaultdict(dict)
    for text, chance in law.items():
        by_length[len(text)][tuple("ab".index(letter) for letter in text)] = chance
    denoisers = {length: true_denoiser(rows, "mask", 2) for length, rows in by_length.items()}

    def denoise(tokens, lengths, levels, wanted, labels=None):
        logits, of_token = torch.empty(len(tokens), 2), lengths.repeat(lengths)
        for length in set(lengths.tolist()):
            own, rows = of_token == length, lengths == length
            logits[own] = denoisers[length](tokens[own], lengths[rows], levels[rows], np.arange(own.sum()))
        return logits[wanted]

    prior = np.array([sum(by_length[length].values()) for length in range(1, 5)])
    model = replace(random_model("toy", "ab", 4), lengths=LengthLaw(prior))
    model.denoiser.packed = denoise
    (reply,) = answers(model, SampleRequest(n=10_000, seed=0, steps=4096, prefix="a", suffix="b"))
    truth = normalized(
        {text: chance for text, chance in law.items() if text[0] == "a" and text[1:][-1:] == "b"}
    )
    merely_fitting = prior[1:] / prior[1:].sum()
    weighed = [sum(chance for text, chance in truth.items() if len(text) == length) for length in (2, 3, 4)]
    assert np.abs(merely_fitting - weighed).sum() / 2 > 0.1
    assert_follows(texts(reply), truth)


def test_lengths_between_probes_are_interpolated():
    prior, lengths = LengthLaw.fit(np.arange(200, 300), 500).probabilities, np.arange(1, 501)
    probes = probe_lengths(prior, least=7)
    assert len(probes) <= MOST_PROBES and (probes[0], probes[-1]) == (7, 500)
    exact = prior * (lengths >= 7) / lengths**3.0
    estimate = posterior(prior[None], probes, -3 * np.log(probes)[None])[0]
    assert np.abs(estimate - exact / exact.sum()).sum() / 2 < 0.01
    assert not estimate[:6].any()


def test_a_label_chooses_the_lengths_and_guidance_0_ignores_it():
    model = random_model(labels=LABELS)
    with_label, ignored, without = answers(
        model,
        SampleRequest(n=3000, seed=0, steps=1, label="x"),
        SampleRequest(n=50, seed=0, label="x", guidance=0),
        SampleRequest(n=50, seed=0),
    )
    assert_follows([*map(len, texts(with_label))], dict(enumerate(model.lengths.by_label[0], 1)))
    assert texts(ignored) == texts(without)
