"""Training under a real torchrun, with two processes on the CPU."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from jumpflow.models import checkpoint
from tests.steady import minutes_for
from tests.support import free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks meet on Linux's loopback")

# Repeats dominate, so there is no dropout.
WORDS = [str(number**3) for number in range(1, 60)] * 10
FLAGS = "--minutes", minutes_for(40), "--layers", 1


def torchrun(module, data, out, *flags, ranks=2, **variables):
    launcher = "torch.distributed.run", "--nproc-per-node", ranks, "--master-port", free_port(), "-m"
    command = sys.executable, "-m", *(launcher if ranks > 1 else ()), module, "train", data, "--out", out
    return subprocess.run(
        list(map(str, command + flags)),
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"} | variables,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    (data := folder / "data.txt").write_text("\n".join(WORDS))
    run = torchrun("tests.steady_rank", data, out := folder / "m.safetensors", *FLAGS)
    assert run.returncode == 0, run.stderr
    return SimpleNamespace(data=data, out=out, run=run)


def test_two_ranks_learn_what_one_does_from_the_same_batches(pair, tmp_path):
    torchrun("tests.steady_rank", pair.data, out := tmp_path / "m.safetensors", *FLAGS, ranks=1)
    one, two = map(safetensors.torch.load_file, (out, pair.out))
    torch.testing.assert_close(two, one, atol=0.004, rtol=0.002, check_dtype=False)  # a step moves 0.02


def test_one_rank_speaks_and_writes(pair):
    assert (pair.run.stdout.count("Wrote"), pair.run.stderr.count("on 2 ranks of cpu")) == (1, 1)
    assert {path.name for path in pair.out.parent.iterdir()} == {"data.txt", "m.safetensors"}


def test_a_signal_to_one_rank_stops_all_and_resuming_ends_as_if_it_had_not(pair, tmp_path):
    out = tmp_path / "m.safetensors"
    assert torchrun("tests.steady_rank", pair.data, out, *FLAGS, FAULT="1 SIGTERM 15").returncode == 0
    assert checkpoint.load(out).report["interrupted"]
    assert "Resuming" in torchrun("tests.steady_rank", pair.data, out, *FLAGS, "--resume").stderr
    torch.testing.assert_close(*map(safetensors.torch.load_file, (out, pair.out)), atol=0, rtol=0)


def test_ranks_end_together_by_the_real_clock_with_fewer_rows_than_ranks_in_a_batch(tmp_path):
    rows = ["".join(row) for row in np.random.default_rng(0).choice(list("ab"), (30, 600))]
    (data := tmp_path / "data.txt").write_text("\n".join(rows))
    run = torchrun(
        "jumpflow", data, out := tmp_path / "m.safetensors", "--minutes", 0.05, "--source", "uniform"
    )
    assert run.returncode == 0, run.stderr
    assert not checkpoint.load(out).report["interrupted"]
