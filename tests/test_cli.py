import csv
import io
import json
import math
import subprocess
import sys

import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.devices import tune_process
from tests.support import random_model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint.save(random_model(), tmp_path / "toy.safetensors")
    (tmp_path / "data.txt").write_text("abc\nb\ncca\n")
    (tmp_path / "empty.txt").touch()
    (tmp_path / "one.txt").write_text("xyz")
    (tmp_path / "nothing.safetensors").mkdir()
    return tmp_path


def test_sample_prints_what_the_server_replies(jumpflow, folder, client):
    fields = {"model": "toy", "n": 9, "steps": 3, "seed": 4, "length": 5, "temperature": 0.5, "top_p": 0.9}
    fields |= {"method": "dfm", "corrector": 1.5, "order": "confidence"}
    flags = [part for name, value in fields.items() for part in (f"--{name.replace('_', '-')}", value)]
    printed = [
        line.split("\t")
        for line in jumpflow("sample", "toy.safetensors", *flags, "--loglik").out.splitlines()
    ]
    served = client.post("/sample", json=fields | {"loglik": True}).json()["samples"]
    assert [(text, float(loglik)) for text, loglik in printed] == [
        (each["text"], pytest.approx(each["loglik"], abs=1e-4)) for each in served
    ]


def test_sample_reports_a_seed_that_repeats_it(jumpflow):
    first = jumpflow("sample", "-n", 5)
    assert len(first.out.split()) == 5
    assert jumpflow("sample", "names", "-n", 5, "--seed", first.err.split()[-1]).out == first.out


def test_score_keeps_every_row_and_agrees_with_eval(jumpflow, folder):
    (folder / "data.txt").write_text('abc\n=1+1\nb\n"a,b"\n')
    rows = list(csv.DictReader(io.StringIO(jumpflow("score", "toy.safetensors", "data.txt").out)))
    assert [row["sequence"] for row in rows] == ["abc", "'=1+1", "b", '"a,b"']
    assert (
        [bool(row["error"]) for row in rows]
        == [not row["loglik"] for row in rows]
        == [False, True, False, True]
    )
    result = jumpflow("eval", "toy.safetensors", "data.txt", "--json")
    figures, nats = json.loads(result.out), -float(rows[0]["loglik"]) - float(rows[2]["loglik"])
    assert figures["bits_per_token"] == pytest.approx(nats / math.log(2) / (4 + 2))
    assert (figures["sequences"], figures["left_out"], "2 of the 4" in result.err) == (2, 2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing.txt --out toy.safetensors", "cannot read missing.txt"),
        ("train empty.txt --out toy.safetensors", "empty.txt is empty"),
        ("train one.txt --out toy.safetensors", "too few"),
        ("train data.txt --valid empty.txt --out toy.safetensors", "empty.txt is empty"),
        ("train data.txt --out toy.safetensors --bins 3", "--bins needs --label-column"),
        ("train data.txt --out toy.safetensors --vocab-size 9", "--vocab-size needs --tokens bpe"),
        ("train data.txt --out toy.safetensors --column name", "no column 'name'"),
        ("score toy.safetensors data.txt --each-label", "has no labels"),
        ("score toy.safetensors data.txt --label a", "has no labels"),
        ("score toy.safetensors data.txt --label a --label-column b", "not both"),
        ("score toy.safetensors data.txt --draws 4", "draws"),
        ("score toy.safetensors data.txt --alignment data.txt", "FASTA starts with"),
        ("eval toy.safetensors data.txt --label-column b", "has no labels"),
        ("train data.txt --out missing/m.safetensors", "cannot write --out"),
        ("train data.txt --out data.txt/m.safetensors", "cannot write --out"),
        (f"train data.txt --out {'m' * 300}.safetensors", "cannot write --out"),
        ("train data.txt --out nothing.safetensors", "is a folder"),
        ("train data.txt --out data.txt", "must end in .safetensors"),
        ("train data.txt --out toy.safetensors --minutes nan", "--minutes"),
        ("train data.txt --out toy.safetensors --only denoiser --layers 1", "--layers"),
        ("train data.txt --out toy.safetensors --only flow --source uniform", "--source"),
        ("train data.txt --out toy.safetensors --only flow --loss generalized-kl", "--loss"),
        ("train data.txt --out toy.safetensors --only flow --denoiser-share 0.7", "--denoiser-share"),
        ("train data.txt --out toy.safetensors --stages 4", "--base blocks"),
        ("train data.txt --out toy.safetensors --layers 0 --scale", "--layers 0"),
        ("train data.txt --out toy.safetensors --rank --scale", "need straight-through"),
        ("train data.txt --out toy.safetensors --rank --fitting both", "no gradient"),
        ("train data.txt --out toy.safetensors --temperature 0", "--temperature"),
        ("eval toy.safetensors data.txt --plot data.txt", ".png"),
        ("eval toy.safetensors data.txt --train missing.txt", "cannot read missing.txt"),
        ("sample missing.safetensors", "cannot read missing.safetensors"),
        ("sample data.txt", "data.txt is not a whole .safetensors file"),
        ("sample toy.safetensors --top-p 0", "top_p"),
        ("sample toy.safetensors --length 9", "at most 8"),
        ("sample toy.safetensors --model other", "'other' is not served"),
        ("sample toy.safetensors --device cuda:99", "no device 'cuda:99'"),
        ("eval toy.safetensors one.txt", "cannot be scored"),
        ("serve nothing.safetensors", "holds no .safetensors"),
    ],
    ids=lambda value: value[:60],
)
def test_bad_input_is_a_message_and_harms_no_file(jumpflow, folder, arguments, cause):
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    result = jumpflow(*arguments.split())
    assert cause in result.status
    assert (result.out, "validation loss" in result.err) == ("", False)
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


def test_two_checkpoints_of_one_name_are_refused(jumpflow, folder):
    checkpoint.save(random_model(), folder / "nothing.safetensors" / "toy.safetensors")
    assert "both be the model 'toy'" in jumpflow("serve", "toy.safetensors", "nothing.safetensors").status


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_an_error(jumpflow):
    assert "no device 'cuda'" in jumpflow("serve", "--device", "cuda").status


@pytest.mark.parametrize(
    ("flags", "denoiser", "layers"),
    [
        ("--only denoiser", True, None),
        ("--only flow --layers 0", False, 0),
        ("--layers 2", True, 2),
        ("--only denoiser --source uniform --schedule cosine --loss generalized-kl", True, None),
        ("--only flow --base blocks --stages 2 --layers 3 --rank", False, 3),
        ("--only flow --flow bipartite --layers 4 --scale --gumbel --fitting straight-through", False, 4),
    ],
)
def test_the_least_data_and_time_still_give_the_networks_asked_for(jumpflow, folder, flags, denoiser, layers):
    assert not jumpflow(
        "train", "data.txt", "--out", "m.safetensors", "--minutes", 1e-4, *flags.split()
    ).status
    model = checkpoint.load(folder / "m.safetensors")
    assert (model.denoiser is not None, model.flow and len(model.flow.layers)) == (denoiser, layers)
    assert not jumpflow("eval", "m.safetensors", "data.txt").status


def test_eval_counts_distinct_and_new_samples_and_plots_quality(jumpflow, folder):
    texts = jumpflow("sample", "toy.safetensors", "-n", 200, "--seed", 0).out.split()
    (folder / "train.txt").write_text("\n".join(texts[:50]))
    flags = "--train", "train.txt", "--samples", 200, "--plot", "quality.png", "--json"
    figures = json.loads(jumpflow("eval", "toy.safetensors", "data.txt", *flags).out)
    assert figures["uniqueness"] == len(set(texts)) / 200 < 1
    assert figures["novelty"] == len(set(texts) - set(texts[:50])) / len(set(texts))
    assert [point["steps"] for point in figures["quality_by_steps"]] == [2**power for power in range(11)]
    assert (folder / "quality.png").read_bytes().startswith(b"\x89PNG")


def test_help_imports_no_torch():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jumpflow", "--help"], capture_output=True, text=True
    )
    assert "train" in ran.stdout and "typer" in ran.stderr and "torch" not in ran.stderr


def test_threads_follow_the_quota(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("jumpflow.models.devices.cpu_quota", lambda: 1.5)
    torch.set_num_threads(4)
    tune_process()
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 1
