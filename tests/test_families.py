from collections import Counter
from itertools import islice

import numpy as np
import pytest

from jumpflow.models.sequences import Sequences
from jumpflow.training import families
from jumpflow.training.corpus import read_corpus
from jumpflow.training.fit import batches
from jumpflow.training.recipe import choose_recipe


def clades(sizes, columns=20):
    """Rows of one clade differ in their first column at most, and clades differ everywhere."""
    rows = np.arange(len(sizes)).repeat(sizes)[:, None].repeat(columns, 1)
    rows[:, 0] = np.random.default_rng(0).integers(len(sizes), size=len(rows))
    return Sequences(rows.ravel().astype(np.uint8), np.full(len(rows), columns))


def test_a_row_weighs_one_over_the_size_of_its_clade():
    sizes = np.array([1, 5, 2000])
    weights = families.family_weights(clades(sizes), 3, np.random.default_rng(0))
    assert weights == pytest.approx(1 / sizes.repeat(sizes))


def test_a_large_alignment_is_judged_by_a_part(monkeypatch):
    monkeypatch.setattr(families, "MOST_PRODUCTS", 1)
    weights = families.family_weights(clades([1, 1000, 4000]), 3, np.random.default_rng(0))
    assert [part.sum() for part in np.split(weights, [1, 1001])] == pytest.approx([1, 1, 1], rel=0.15)


def test_rows_are_drawn_by_weight_and_the_same_after_resuming():
    data, weights = Sequences(np.arange(100), np.ones(100, np.int64)), np.array([99.0] + [1.0] * 99)

    def drawn(skip):
        stream = batches(data, 10, np.random.default_rng(0), skip, weights)
        return [batch.tokens.tolist() for batch in islice(stream, 400 - skip)]

    assert Counter(np.ravel(drawn(0)))[0] == pytest.approx(2000, rel=0.06)
    assert drawn(123) == drawn(0)[123:]


@pytest.mark.parametrize("suffix", ["a2m", "fasta"])
def test_only_an_alignment_is_weighted_and_has_no_ngrams(tmp_path, suffix):
    (path := tmp_path / f"family.{suffix}").write_text("".join(f">\n{'A' * 20}{n:03}\n" for n in range(300)))
    corpus = read_corpus(path, None, None, np.random.default_rng(0), print)
    assert corpus.information == (23 if suffix == "a2m" else len(corpus.train.tokens))
    assert choose_recipe(corpus, 1e12, 10).ngrams == (suffix == "fasta")
