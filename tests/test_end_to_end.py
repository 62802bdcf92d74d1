"""The product as a user meets it: real processes, real sockets, real curl."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from jumpflow.embedded import EMBEDDED
from tests.support import ROOT, command, free_port, serving


def curl_lines(port):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    lines = [
        line for page in pages for line in re.findall(r"^curl .*", page.read_text("utf-8"), re.MULTILINE)
    ]
    return [line.replace("localhost:8000", f"127.0.0.1:{port}") for line in lines]


def interrupted(arguments):
    """Press Ctrl-C at the first figure, and return the exit status and the output."""
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert any("validation loss" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        out, _ = process.communicate()
    return process.returncode, out


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("curl"), reason="needs curl and signals")
def test_train_save_serve_and_run_the_documented_curl_lines(jumpflow, tmp_path):
    own, served = ["emma", "olivia", "ava", "noah", "zzxq"], tmp_path / "served"
    (tmp_path / "own.txt").write_text("\n".join(own * 8))
    served.mkdir()
    # So little data is used up long before the time is, on any machine.
    training = "train", tmp_path / "own.txt", "--out", served / "own.safetensors", "--minutes", 600
    status, out = interrupted(command(*training))
    assert (status, "Samples:" in out, "Interrupted" in out) == (0, True, True)
    shutil.copy(served / "own.safetensors.resume", served / "unfinished.safetensors.resume")
    resumed = jumpflow(*training, "--resume")
    assert (resumed.status, "Resuming" in resumed.err, "bits per token" in resumed.out) == (0, True, True)

    shutil.copy(EMBEDDED["names"], served)
    port = free_port()
    env = os.environ | {"JUMPFLOW_PORT": str(port), "JUMPFLOW_MAX_SAMPLES": "777", "no_proxy": "*"}
    with serving(command("serve", "served"), port, cwd=tmp_path, env=env) as client:
        listed = client.get("/models").json()
        replies = [
            json.loads(subprocess.check_output(f"{line} -sf", shell=True, env=env))
            for line in curl_lines(port)
        ]
        samples = client.post("/sample", json={"model": "own", "n": 50, "seed": 0}).json()["samples"]
    assert [model["name"] for model in listed["models"]] == ["names", "own"]
    assert listed["limits"]["max_samples"] == 777
    assert replies[0]["samples"] and replies[1]["results"][0]["loglik"] < 0
    assert sum(sample["text"] in own for sample in samples) > 35


def test_a_wheel_serves_outside_the_checkout_beside_a_users_own_models_package(tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    pip, alone = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *alone, "--no-build-isolation", "-w", tmp_path, source], check=True)
    subprocess.run([*pip, "install", *alone, "--target", site, *tmp_path.glob("*.whl")], check=True)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "jumpflow"}

    for name in "models", "service", "training":
        (home / name).mkdir(parents=True)
        (home / name / "__init__.py").write_text("raise RuntimeError('the wrong package')")
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = [sys.executable, "-c", "import jumpflow.models as it; print(it.__file__)"]
    assert subprocess.check_output(where, text=True, **options).startswith(str(site))
    port = free_port()
    with serving(command("serve", "--port", port), port, **options) as client:
        assert client.post("/sample").json()["model"] == "names"


def test_the_embedded_names_are_small_and_know_names(jumpflow, tmp_path):
    assert EMBEDDED["names"].stat().st_size < 4_000_000
    (tmp_path / "data.txt").write_text("marianna\njayden\nxqzvvkpt\nnedyaj\n")
    rows = csv.DictReader(jumpflow("score", "names", tmp_path / "data.txt").out.splitlines())
    percentiles = [float(row["percentile"]) for row in rows]
    assert min(percentiles[:2]) > 70 and max(percentiles[2:]) < 20


def test_the_embedded_molecules_are_small_and_know_valence(jumpflow, tmp_path):
    assert EMBEDDED["molecules"].stat().st_size < 6_000_000
    pairs = [
        ("CC1CC1C(=O)CCO", "CC1CC1C(#O)CCO"),  # a carbon with five bonds
        ("OCC1CCC(O)C1O", "OCC1CCC(O)CCO"),  # a ring left open
        ("CC(C)CC(=O)CCO", "CC(C)CC(=OCCCO"),  # a branch left open
    ]
    (tmp_path / "data.smi").write_text("\n".join(text for pair in pairs for text in pair))
    rows = csv.DictReader(jumpflow("score", "molecules", tmp_path / "data.smi").out.splitlines())
    logliks = {row["sequence"]: float(row["loglik"]) for row in rows}
    for real, broken in pairs:
        assert logliks[real] > logliks[broken] + 5
