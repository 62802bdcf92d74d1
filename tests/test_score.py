import csv
import gzip
import io
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from jumpflow.models import checkpoint
from tests.support import random_model, running, service_of

LABELS = ("min..0", "0..2.5", "2.5..max")
TEXTS = ["abc", "b", "cca", "ab", "bbbb", "cabca"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jumpflow.cli.scoresheet.ROWS_AT_ONCE", 4)
    checkpoint.save(random_model(labels=LABELS), tmp_path / "toy.safetensors")
    Path("data.txt").write_text("\n".join(TEXTS))


@pytest.fixture(scope="module")
def server():
    with running(service_of(random_model(labels=LABELS))) as client:
        yield client


@pytest.fixture
def score(jumpflow):
    def run(*arguments, model="toy.safetensors"):
        result = jumpflow("score", model, *arguments)
        assert not result.status
        return list(csv.DictReader(io.StringIO(result.out)))

    return run


def served(server, texts, **fields):
    results = server.post("/loglik", json={"sequences": texts, **fields}).json()["results"]
    return pytest.approx([each["loglik"] for each in results], abs=1e-4)


def numbers(rows, name="loglik"):
    return [float(row[name]) for row in rows]


def test_rows_and_columns_survive_and_only_text_is_escaped(score, server):
    notes = ["=1+1", "-1.5e3", "@me", "-1,5", "+1+1", "two\nlines"]
    with Path("data.csv").open("w", newline="") as file:
        rows = zip(notes, TEXTS, range(6), strict=True)
        csv.writer(file, delimiter=";").writerows([("=note", "Text", "length"), *rows, ("none", "", 6)])
    *rows, last = score("data.csv")
    assert list(last)[:5] == ["'=note", "Text", "length", "loglik", "jumpflow_length"]
    assert [row["'=note"] for row in rows] == ["'=1+1", "-1.5e3", "'@me", "-1,5", "'+1+1", "two\nlines"]
    assert (numbers(rows, "length"), numbers(rows)) == ([0, 1, 2, 3, 4, 5], served(server, TEXTS))
    assert (last["loglik"], last["error"]) == ("", "the sequence is empty")


def test_each_label_gets_a_column_and_bayes_picks_one(score, server):
    Path("data.txt").write_text("\n".join([*TEXTS, "?"]))
    *rows, unknown = score("data.txt", "--each-label")
    assert (unknown["likeliest_label"], unknown["label_probability"]) == ("", "")
    for label in LABELS:
        assert numbers(rows, f"loglik_{label}") == served(server, TEXTS, label=label)
    assert numbers(score("data.txt", "--label", LABELS[2])[:-1]) == served(server, TEXTS, label=LABELS[2])
    for row in rows:
        posterior = {
            label: share * math.exp(float(row[f"loglik_{label}"]) - float(row["loglik"]))
            for label, share in zip(LABELS, [1 / 6, 2 / 6, 3 / 6], strict=True)
        }
        assert row["likeliest_label"] == max(posterior, key=posterior.get)
        assert float(row["label_probability"]) == pytest.approx(max(posterior.values()), abs=1e-4)


def test_score_and_eval_use_each_rows_own_label(jumpflow, score, server):
    Path("data.csv").write_text("text,y\nabc,-1\n?,1\nb,0..2.5\nab,NA\ncca,2.5\nab,-7\n")
    rows = score("data.csv", "--label-column", "y")
    assert rows[3]["error"] == "the model has no label 'NA'"
    scored = [row for row in rows if not row["error"]]
    for row, label in zip(scored, [*LABELS, LABELS[0]], strict=True):
        assert numbers([row]) == served(server, [row["text"]], label=label)
    figures = json.loads(jumpflow("eval", "toy.safetensors", "data.csv", "--label-column", "y", "--json").out)
    assert figures["bits_per_token"] == pytest.approx(-sum(numbers(scored)) / math.log(2) / (9 + 4), abs=1e-4)
    assert figures["left_out"] == 2


def test_the_bound_has_its_standard_error(score, server):
    Path("data.txt").write_text("\n".join(TEXTS[:4]))
    rows = score("data.txt", "--method", "elbo", "--seed", 3, "--draws", 4)
    assert numbers(rows) == served(server, TEXTS[:4], method="elbo", seed=3, draws=4)
    assert max(numbers(rows, "stderr")) > 0


def test_variants_are_put_in_the_alignments_columns(score, server):
    Path("family.a2m").write_text(">first\naBC.\ncA\n>second\n.BCaaB\n")
    Path("data.fasta").write_text(">wild type\nABCCA\n>mutant\nAACCB\n>short\nBCA\n")
    checkpoint.save(random_model(letters="ABC", labels=LABELS), Path("toy.safetensors"))
    rows = score("data.fasta", "--alignment", "family.a2m")
    assert [row["id"] for row in rows] == ["wild type", "mutant", "short"]
    assert numbers(rows[:2]) == served(server, ["bca", "acb"])
    assert "3 residues" in rows[2]["error"]


def test_a_server_scores_a_stream_before_it_ends_and_without_torch(server):
    script = "import sys; sys.modules['torch'] = None; from jumpflow.cli import main; main()"
    arguments = [sys.executable, "-c", script, "score", "toy", "-", "--url", str(server.base_url)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(*["ab"] * 1000, sep="\n", file=process.stdin, flush=True)
        rows = csv.DictReader(process.stdout)
        early = [next(rows) for _ in range(1000)]
        process.stdin.write("cca")
        process.stdin.close()
        assert numbers([early[-1], *rows]) == served(server, ["ab", "cca"])
    assert process.returncode == 0


def test_a_model_that_is_not_served_is_named(jumpflow, server):
    assert "use toy" in jumpflow("score", "other", "data.txt", "--url", server.base_url).status


def test_a_gzipped_table_on_standard_input_trains_words_with_labels(jumpflow, score, monkeypatch):
    table = "Kind;Line\n" + "".join(f"{n % 2};the {['cat', 'dog'][n % 2]} sat {n}\n" for n in range(9))
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO(gzip.compress(table.encode()))))
    monkeypatch.setattr(sys, "stdin", stdin)
    flags = "--label-column kind --tokens word --minutes 1e-4 --only flow --layers 0 --out m.safetensors"
    assert not jumpflow("train", "-", *flags.split()).status
    Path("data.txt").write_text("the  dog sat")
    (row,) = score("data.txt", "--each-label", model="m.safetensors")
    assert (row["length"], float(row["loglik_1"]) < 0) == ("3", True)
    assert "only once" in jumpflow("score", "m.safetensors", "-").status
