import numpy as np
import pytest

from jumpflow.models.errors import InputError
from jumpflow.models.lengths import LengthLaw
from jumpflow.training.corpus import read_corpus, read_lines, split_off


@pytest.mark.parametrize(
    "text",
    [
        "zoé\nmary ann\nNA",
        "\ufeffzoé\r\nmary ann\r\nNA\r\n",
        "zoé\rmary ann\rNA\r",
        "\n\n  zoé\t\n \nmary ann\u00a0\nNA\n\n",
        "zoe\u0301\nmary ann\nNA\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "data.txt").write_bytes(text.encode())
    assert read_lines(tmp_path / "data.txt") == ["zoé", "mary ann", "NA"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n\n", "empty"),
        ("zoé\n".encode("cp1252"), "UTF-8"),
        ("zoe\n".encode("utf-16"), "UTF-8"),
        ("zoe\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "data.txt").write_bytes(content)
    with pytest.raises(InputError, match=rf"data\.txt.*{cause}"):
        read_lines(tmp_path / "data.txt")


def test_validation_shares_no_sequence_with_training():
    lines = [str(number) for number in [*range(1000), *range(500)]]
    train, valid = split_off(lines, np.random.default_rng(0))
    assert valid and not set(train) & set(valid)
    assert sorted(train + valid) == sorted(lines)


def test_where_repeats_dominate_rows_are_held_out():
    train, valid = split_off(list("abcd") * 500, np.random.default_rng(0))
    assert (set(train), set(valid), len(valid)) == (set("abcd"), set("abcd"), 200)


def test_long_lines_are_left_out_aloud_or_refused(tmp_path):
    def corpus(max_length):
        return read_corpus(tmp_path / "data.txt", None, max_length, np.random.default_rng(0), said.append)

    said = []
    (tmp_path / "data.txt").write_text("ab\nba\n" + "x" * 8)
    assert corpus(None).max_length == 10
    assert corpus(7).tokenizer.vocabulary == ("a", "b")
    assert "1 of the 3 lines" in said[0]
    (tmp_path / "data.txt").write_text("ab\nba\n" + "x" * 4097)
    with pytest.raises(InputError, match="--max-length"):
        corpus(None)


def test_every_length_is_possible_and_seen_ones_keep_their_shares():
    probabilities = LengthLaw.fit(np.array([3] * 3000 + [5] * 1000), 40).probabilities
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities[[2, 4]] == pytest.approx([0.75, 0.25], abs=1e-3)
    assert probabilities[3] > probabilities[39] > 0
