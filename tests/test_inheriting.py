"""`--from` one of our own checkpoints."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.layout import Layout
from jumpflow.models.stages import StageNetwork
from jumpflow.models.tokenizer import Tokenizer
from jumpflow.training.corpus import Corpus
from jumpflow.training.denoising import DenoiserChoices, new_denoiser
from jumpflow.training.inheriting import inherit
from jumpflow.training.trainer import Request, train
from tests.steady import minutes_for, steady_clock
from tests.support import CPU, FORWARD, TINY, pack, random_model, random_ngrams

LENGTHS, OLD_PLACES = np.array([3, 2]), [1, 2, 4]  # of b, c and e in abcde


def corpus_of(letters, max_length=8, labels=()):
    return Corpus(Tokenizer(tuple(letters)), max_length, pack([[0]]), pack([[0]]), False, labels)


@pytest.mark.parametrize("max_length", [5, 12])
@pytest.mark.parametrize(
    ("source", "old", "new"),
    [("mask", [0, 3, 2, 3, 1], [1, 5, 4, 5, 2]), ("uniform", [0, 6, 2, 4, 1], [1, 10, 4, 7, 2])],
)
def test_a_denoiser_with_more_tokens_and_labels_says_the_same_of_the_old(source, old, new, max_length):
    origin = random_model(letters="bce", source=source, labels=("x", "z"))
    heir = new_denoiser(DenoiserChoices(), TINY, 0, corpus_of("abcde", max_length, ("w", "x", "z")), origin)

    def logits(denoiser, tokens, labels):
        return denoiser.packed(torch.tensor(tokens), LENGTHS, np.zeros(2), np.arange(5), np.array(labels))

    torch.testing.assert_close(
        logits(heir, new, [2, -1])[:, OLD_PLACES], logits(origin.denoiser, old, [1, -1])
    )


def test_new_labels_change_nothing_until_they_are_learnt():
    origin = random_model()
    heir = new_denoiser(DenoiserChoices(), TINY, 0, corpus_of("abc", labels=("x", "y")), origin)
    given = torch.tensor([0, 3, 2, 3, 1]), LENGTHS, np.zeros(2), np.arange(5)
    torch.testing.assert_close(heir.packed(*given, np.array([0, 1])), origin.denoiser.packed(*given))


def test_a_base_keeps_what_it_makes_of_counts_but_not_the_counts():
    origin, heir = random_model(letters="bce", layers=()), StageNetwork(TINY, 5, 8, FORWARD)
    heir.ngrams, parent = random_ngrams(5), origin.flow.base
    counts = heir.ngrams.entries.clone()
    inherit(heir, parent, corpus_of("abcde"), origin)
    assert torch.equal(heir.ngrams.entries, counts)
    assert torch.equal(heir.ngrams.weight.view(7, 5, -1)[:, OLD_PLACES], parent.ngrams.weight.view(7, 3, -1))
    heir.ngrams = parent.ngrams = None
    tokens, layout = torch.tensor([0, 1, 2, 2, 1]), Layout.packed(LENGTHS, CPU)
    torch.testing.assert_close(
        heir(torch.tensor(OLD_PLACES)[tokens], layout)[:, OLD_PLACES], parent(tokens, layout)
    )


def test_starting_from_names_beats_starting_afresh_on_a_few_names(tmp_path, monkeypatch):
    names = "zoë chloé anna maria elena sofia lucas mateo liam noah ava mia leo ella nora ivy"
    (data := tmp_path / "few.txt").write_text(names.replace(" ", "\n"), "utf-8")
    (valid := tmp_path / "valid.txt").write_text("emma\nolivia\njames\nhenry\nluna\nisabella")
    steady_clock(monkeypatch)
    request = Request(data, tmp_path / "few.safetensors", valid, minutes_for(24))
    afresh, tuned = (train(replace(request, origin=origin), CPU) for origin in (None, "names"))
    for figure in "bits_per_token", "bound_bits_per_token":
        assert tuned.report["validation"][figure] < afresh.report["validation"][figure] - 0.5
    assert {"ë", "é", "q"} < set(checkpoint.load(request.out).tokenizer.vocabulary)


@pytest.mark.parametrize(
    ("shape", "note"),
    [({"flow": False, "labels": ("x", "y")}, ""), ({"denoiser": False}, "The flow starts afresh")],
)
def test_it_trains_the_networks_that_the_origin_has(jumpflow, tmp_path, monkeypatch, shape, note):
    checkpoint.save(origin := random_model(source="uniform", **shape), path := tmp_path / "m.safetensors")
    (data := tmp_path / "data.txt").write_text("ab\nba\ncd\ndc\nabcdabcdabcd")
    steady_clock(monkeypatch)
    run = jumpflow("train", data, "--from", path, "--out", path, "--minutes", minutes_for(8))
    assert not run.status and note in run.err
    model = checkpoint.load(path)
    assert (bool(model.denoiser), bool(model.flow)) == (bool(origin.denoiser), bool(origin.flow))
    assert (model.max_length, model.labels) == (15, ())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--from", "names", "--minutes", 0], "needs no converting"),
        (["--minutes", 0], "0 with --from"),
        (["--from", ""], "--from needs"),
        (["--from", "absent.safetensors"], "cannot read absent.safetensors"),
        (["--from", "names", "--tokens", "bpe"], "its tokens are char"),
    ],
)
def test_refusals(jumpflow, tmp_path, flags, words):
    assert words in jumpflow("train", __file__, "--out", tmp_path / "m.safetensors", *flags).status
