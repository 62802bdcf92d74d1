"""The yardsticks of docs/results.md."""

import itertools
import math

import numpy as np
import pytest

from benchmarks.results import baselines, kneser_ney, laws


def test_kneser_neys_probabilities_of_all_lines_sum_to_one():
    lines = ["".join(each) for length in range(12) for each in itertools.product("ab", repeat=length)]
    train = ["a", "b", "ab", "a", "ba"]
    bits = [kneser_ney.bits_per_token(train, [line], 3, [0.5])[0] * (len(line) + 1) for line in lines]
    assert 0.999 < sum(2**-each for each in bits) <= 1


def test_rankings_count_ties_as_half():
    assert baselines.auroc(np.array([2, 3]), np.array([1, 2])) == 3.5 / 4
    assert baselines.spearman([1, 2, 2, 9], [10, 20, 30, 40]) == pytest.approx(3 / math.sqrt(10))


def test_a_site_independent_model_sums_to_one_and_weighs_a_cluster_as_one_row():
    rows = ["aaaaa", "aaaab", "bbbbb"]
    assert baselines.cluster_weights(rows).tolist() == [0.5, 0.5, 1]
    sites = baselines.Sites(rows, baselines.cluster_weights(rows))
    assert sum(math.exp(sites.loglik(row)) for row in itertools.product("ab", repeat=5)) == pytest.approx(1)


def test_potts_without_coupling_is_uniform_and_with_a_strong_one_has_three_states():
    assert laws.potts(0).entropy == pytest.approx(9 * math.log(3))
    assert laws.potts(10).entropy == pytest.approx(math.log(3))


def test_the_additions_are_right():
    for text in laws.addition().test[:100]:
        a, b, total = (int("".join(str(ord(each) - 0x4E00) for each in text[start::3])) for start in range(3))
        assert (a + b) % 10**10 == total
