"""The counts of n-grams, against counting in plain Python."""

from collections import Counter, defaultdict

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.ngrams import SIZES, Ngrams
from jumpflow.models.sequences import positions_of
from jumpflow.training import counting
from tests.support import pack

CPU, VOCAB = torch.device("cpu"), 4
rng = np.random.default_rng(0)
ROWS = [rng.integers(VOCAB, size=rng.integers(1, 15)).tolist() for _ in range(150)]


def context(row, position, size):
    return tuple(([None] * size + row)[position : position + size])


def shown(ngrams, rows):
    """What a network is told of each place: (places, sizes, vocab)."""
    data = pack(rows)
    tokens, position = torch.tensor(data.tokens), torch.tensor(positions_of(data.lengths))
    ngrams.weight.data = torch.eye(len(ngrams.weight))
    features = ngrams(tokens, torch.arange(len(tokens)), position, position)
    return features.detach().view(len(tokens), len(SIZES), -1).numpy()


@pytest.mark.parametrize("most_entries", [10**6, 500])
@pytest.mark.parametrize("training", [False, True])
def test_a_network_sees_the_true_counts_and_in_training_not_its_own_answer(
    monkeypatch, training, most_entries
):
    monkeypatch.setattr(counting, "MOST_ENTRIES", most_entries)
    ngrams = counting.count_ngrams(pack(ROWS), VOCAB, 1, CPU).train(training)
    places = [(row, position) for row in ROWS for position in range(len(row))]
    followers = defaultdict(Counter)
    for row, position in places:
        for size in SIZES:
            followers[context(row, position, size)][row[position]] += 1
    counts = np.array(
        [
            [
                [
                    followers[context(row, at, size)][token] - (training and token == row[at])
                    for token in range(VOCAB)
                ]
                for size in SIZES
            ]
            for row, at in places
        ]
    )
    counts *= counts >= ngrams.least_count
    assert len(ngrams.entries) <= most_entries and (ngrams.least_count > 1) == (most_entries == 500)
    assert shown(ngrams, ROWS) ** 2 == pytest.approx(counts / (counts.sum(-1, keepdims=True) + 2), abs=1e-6)


def test_a_context_keeps_its_commonest_followers():
    rows = [[token] for token in range(20) for _ in range(1 + token)]
    ngrams = counting.count_ngrams(pack(rows), 20, 1, CPU).eval()
    assert shown(ngrams, [[0]])[0, 0].nonzero()[0].tolist() == list(range(4, 20))


def test_the_hash_is_the_one_that_checkpoints_were_written_with():
    hashes = Ngrams(0, 10, 1).contexts(torch.tensor([9, 7, 0, 4, 9]), torch.tensor([4]), torch.tensor([3]))
    terms = [symbol * 742_938_285**back for back, symbol in enumerate([6, 2, 9] + [1] * 8, 1)]
    assert hashes.tolist() == [[sum(terms[:size]) % (2**31 - 1) for size in (2, 3, 4, 5, 6, 8, 11)]]


@pytest.mark.parametrize(("flags", "counted"), [([], True), (["--no-ngrams"], False)])
def test_training_stores_counts_unless_told_not_to(jumpflow, tmp_path, flags, counted):
    data, out = tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("\n".join(map(str, range(300))))
    flags = ["--minutes", 0.03, "--only", "flow", "--layers", 0, *flags]
    assert not jumpflow("train", data, "--out", out, *flags).status
    assert (checkpoint.load(out).flow.base.ngrams is not None) == counted
