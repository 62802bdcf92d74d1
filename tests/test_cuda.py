"""The GPU agrees with the CPU."""

import asyncio
import copy

import numpy as np
import pytest
import torch

from jumpflow.models import checkpoint
from jumpflow.models.graphs import Bucketed
from jumpflow.schemas import LoglikRequest, SampleRequest
from jumpflow.service.service import Service
from jumpflow.service.settings import Settings
from tests.euler import euler_law
from tests.support import all_rows, random_denoiser, random_model, random_pass, total_variation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def answer(path, device, precision, work):
    async def run():
        where = torch.device(device)
        async with Service([checkpoint.load(path, where)], where, Settings(precision=precision)) as service:
            return await work(service)

    return asyncio.run(run())


@pytest.fixture(params=["mask", "uniform"])
def path(request, tmp_path):
    checkpoint.save(random_model(source=request.param), tmp_path / "toy.safetensors")
    return tmp_path / "toy.safetensors"


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_graphs_replayed_in_any_order_give_the_cpus_logits(source):
    denoiser = random_denoiser(source, max_length=40)
    graphs = Bucketed(copy.deepcopy(denoiser).cuda())
    for seed, lengths in enumerate([[3, 7, 5], [40], [4, 4], [2, 8, 5], [9] * 30, [40], [4, 4]] * 2):
        tokens, *rest = random_pass(lengths, seed)
        torch.testing.assert_close(
            graphs(tokens.cuda(), *rest).cpu(), denoiser.packed(tokens, *rest), atol=1e-3, rtol=1e-3
        )
    assert graphs.graphs


@pytest.mark.parametrize("options", [{}, {"method": "flow"}, {"corrector": 2}])
def test_float32_samples_are_the_cpus(path, options):
    request = SampleRequest(n=2000, seed=1, top_p=0.95, **options)
    cpu, gpu = (
        answer(path, device, "float32", lambda s: s.sample(request))["samples"]
        for device in ("cpu", "cuda:0")
    )
    assert np.mean([one == other for one, other in zip(cpu, gpu, strict=True)]) >= 0.998


def test_bfloat16_samples_follow_eulers_law(path):
    denoiser, request = checkpoint.load(path).denoiser, SampleRequest(n=10_000, seed=1, length=2, steps=4)
    samples = answer(path, "cuda:0", "bfloat16", lambda service: service.sample(request))["samples"]
    draws = [tuple(map("abc".index, each["text"])) for each in samples]
    assert total_variation(draws, euler_law(denoiser.packed, denoiser.source, 3, 2, 4)) < 0.04


@pytest.mark.parametrize(("precision", "options"), [("auto", {}), ("float32", {"method": "elbo", "seed": 1})])
def test_scores_are_the_cpus(path, precision, options):
    texts = ["".join("abc"[token] for token in row) for row in all_rows(3, 6)]
    request = LoglikRequest(sequences=texts, **options)
    cpu, gpu = (
        answer(path, device, precision, lambda s: s.loglik(request))["results"]
        for device in ("cpu", "cuda:0")
    )
    assert [each["loglik"] for each in gpu] == pytest.approx([each["loglik"] for each in cpu], abs=1e-3)


def test_what_a_gpu_trains_a_cpu_reads(jumpflow, tmp_path):
    data, out = tmp_path / "data.txt", tmp_path / "m.safetensors"
    data.write_text("abc\ncab\n" * 500)
    assert not jumpflow(
        "train", data, "--out", out, "--minutes", 0.3, "--layers", 1, "--device", "cuda"
    ).status
    assert checkpoint.load(out).report["validation"]["bits_per_token"] < 0.35  # the entropy is 0.25
