"""The yardsticks of docs/results.md."""

import itertools
import math

import pytest

from benchmarks.results import kneser_ney, laws


def test_kneser_neys_probabilities_of_all_lines_sum_to_one():
    lines = ["".join(each) for length in range(12) for each in itertools.product("ab", repeat=length)]
    train = ["a", "b", "ab", "a", "ba"]
    bits = [kneser_ney.bits_per_token(train, [line], 3, [0.5])[0] * (len(line) + 1) for line in lines]
    assert 0.999 < sum(2**-each for each in bits) <= 1


def test_potts_without_coupling_is_uniform_and_with_a_strong_one_has_three_states():
    assert laws.potts(0).entropy == pytest.approx(9 * math.log(3))
    assert laws.potts(10).entropy == pytest.approx(math.log(3))


def test_the_additions_are_right():
    for text in laws.addition().test[:100]:
        a, b, total = (int("".join(str(ord(each) - 0x4E00) for each in text[start::3])) for start in range(3))
        assert (a + b) % 10**10 == total
