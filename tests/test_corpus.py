import tracemalloc
from collections import Counter

import numpy as np
import pytest

from jumpflow.models.errors import InputError
from jumpflow.models.lengths import LengthLaw
from jumpflow.training.corpus import read_corpus
from jumpflow.training.labels import label_finder
from jumpflow.training.reading import Reading


@pytest.fixture
def said():
    return []


@pytest.fixture
def corpus_of(tmp_path, said):
    def read(lines, valid=None, max_length=None, name="data.txt", **flags):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        if valid:
            (tmp_path / "valid.txt").write_text("\n".join(valid), encoding="utf-8")
        paths = tmp_path / name, valid and tmp_path / "valid.txt"
        return read_corpus(*paths, max_length, np.random.default_rng(0), said.append, Reading(**flags))

    return read


def texts_of(corpus):
    return corpus.tokenizer.decode(corpus.train), corpus.tokenizer.decode(corpus.valid)


def labelled(corpus, part):
    labels = [corpus.labels[index] for index in part.labels]
    return list(zip(corpus.tokenizer.decode(part), labels, strict=True))


def test_validation_shares_no_sequence_with_training(corpus_of, monkeypatch):
    monkeypatch.setattr("jumpflow.training.texts.CHUNK", 97)
    monkeypatch.setattr("jumpflow.training.splitting.PIECE", 101)
    lines = [str(number) + chr(300 + number // 5) for number in [*range(1000), *range(500)]]
    train, valid = texts_of(corpus_of(lines))
    assert len(set(valid)) == 125 and not set(train) & set(valid)
    assert sorted(train + valid) == sorted(lines)


def test_where_repeats_dominate_rows_are_held_out(corpus_of):
    corpus = corpus_of(list("abcd") * 500)
    train, valid = texts_of(corpus)
    assert (set(train), set(valid), len(valid), corpus.repetitive) == (set("abcd"), set("abcd"), 200, True)


def test_long_lines_are_left_out_aloud_or_refused(corpus_of, said):
    assert corpus_of(["ab", "ba", "x" * 8]).max_length == 10
    assert corpus_of(["ab", "ba", "x" * 8], max_length=7).tokenizer.vocabulary == ("a", "b")
    assert "1 of the 3 rows" in said[0]
    with pytest.raises(InputError, match="--max-length"):
        corpus_of(["ab", "ba", "x" * 4097])


def test_rows_keep_their_labels_and_every_label_is_trained_on(corpus_of):
    rows = [(f"w{number}", "NA" if number % 3 else "AD") for number in range(300)]
    rows += [(f"rare{number}", f"only {number}") for number in range(100)]
    corpus = corpus_of(["text,kind", *map(",".join, rows)], label_column="kind")
    assert corpus.labels == tuple(sorted({label for _, label in rows}))
    assert set(corpus.train.labels) == set(range(102))
    assert sorted(labelled(corpus, corpus.train) + labelled(corpus, corpus.valid)) == sorted(rows)


def test_every_row_left_out_is_counted_with_its_reason(corpus_of, said):
    rows = ["text,kind", "a,x", "b,y", "c,", ",x", ",y", '"d\ne",x', "long,z", "d,X"]
    corpus = corpus_of(rows, ["kind,text", "y,e", "z,a"], max_length=3, label_column="kind")
    assert (corpus.labels, labelled(corpus, corpus.valid)) == (("X", "x", "y"), [("e", "y")])
    assert [(line.split(" rows")[0], line.split(": ")[1]) for line in said if "Left out" in line] == [
        ("Left out 2 of the 8", "no sequence."),
        ("Left out 1 of the 8", "a line break in the sequence."),
        ("Left out 1 of the 8", "no label."),
        ("Left out 1 of the 8", "longer than 3 tokens."),
        ("Left out 1 of the 2", "no label of the training data."),
    ]
    assert "'X' and 'x' look alike, and are two labels." in said


def test_a_count_of_bins_gives_equal_ones_whose_names_say_what_they_hold(corpus_of):
    values = np.random.default_rng(0).normal(1000, 3, 400)
    corpus = corpus_of(
        ["text,y", *(f"{index},{value}" for index, value in enumerate(values))], label_column="y", bins="4"
    )
    rows = labelled(corpus, corpus.train) + labelled(corpus, corpus.valid)
    assert [abs(size - 100) <= 5 for size in Counter(label for _, label in rows).values()] == [True] * 4
    find = label_finder(corpus.labels, decimal_comma=False)
    for text, label in rows:
        low, high = map(float, label.replace("min", "-inf").replace("max", "inf").split(".."))
        assert low <= values[int(text)] < high
        assert corpus.labels[find(str(values[int(text)]))] == label


@pytest.mark.parametrize(
    ("cells", "bins", "labels"),
    [
        ("-2 -1 0,5 10 9 NA", "-1,2.5", "min..-1 -1..2.5 -1..2.5 2.5..max 2.5..max"),
        ("0 0 0 0 0 7", "3", "min..7 min..7 min..7 min..7 min..7 7..max"),
        ("1 2 −3", "2,", "min..2 2..max min..2"),
    ],
)
def test_a_bin_holds_its_lower_edge(corpus_of, cells, bins, labels):
    lines = ["text;y", *(f"a;{cell}" for cell in cells.split())]
    corpus = corpus_of(lines, lines, label_column="y", bins=bins)
    assert [label for _, label in labelled(corpus, corpus.train)] == labels.split()
    assert corpus.valid.labels.tolist() == corpus.train.labels.tolist()


@pytest.mark.parametrize(
    ("cells", "bins", "cause"),
    [
        (np.arange(30) + 0.5, None, "give --bins"),
        (range(501), None, "more than 500.*give --bins"),
        ([f"c{number}" for number in range(501)], None, "more than 500.*merge"),
        (["x" * 256], None, "over 255"),
        (["a", "b"], None, "too few"),
        (["NA", "nan"], "2", "every row.*no label"),
        ([1, '"1,234"'], "2", "'1,234'"),
        ([3, 3], "2", "every number"),
        ([1, 9], "2,3", r"no row falls in 2\.\.3"),
        *(([1, 9], bins, "--bins takes") for bins in ["1", "501", "3,2", "many", ""]),
    ],
)
def test_labels_that_cannot_work_are_refused_with_a_way_out(corpus_of, cells, bins, cause):
    with pytest.raises(InputError, match=cause):
        corpus_of(
            ["text,y", *(f"{row},{cell}" for row, cell in enumerate(cells))], label_column="y", bins=bins
        )


def test_too_many_words_point_to_bpe_which_then_works(corpus_of):
    lines = [f"w{number} x{number}" for number in range(15_001)]
    with pytest.raises(InputError, match=r"30,000 distinct.*--tokens bpe"):
        corpus_of(lines, tokens="word")
    corpus = corpus_of(lines[:2000], tokens="bpe", vocab_size=50)
    train, valid = texts_of(corpus)
    assert (len(corpus.tokenizer), sorted(train + valid)) == (50, sorted(lines[:2000]))


def test_reading_takes_about_a_hundred_bytes_a_row(corpus_of, monkeypatch):
    monkeypatch.setattr("jumpflow.training.texts.CHUNK", 500)
    monkeypatch.setattr("jumpflow.training.splitting.PIECE", 5000)
    lines = [f"{number:020}" for number in range(20_000)]
    tracemalloc.start()
    corpus = corpus_of(lines)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 130 * len(lines)
    assert (corpus.train.tokens.itemsize, corpus.valid.tokens.dtype) == (1, np.int64)


def test_every_length_is_possible_and_seen_ones_keep_their_shares():
    probabilities = LengthLaw.fit(np.array([3] * 3000 + [5] * 1000), 40).probabilities
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities[[2, 4]] == pytest.approx([0.75, 0.25], abs=1e-3)
    assert probabilities[3] > probabilities[39] > 0
