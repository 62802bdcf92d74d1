"""How much of the machine a pass uses, and what reduced precision costs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from onnx import TensorProto

from benchmarks.figures import Figure, short, timed
from benchmarks.sampler import CASES, GPU_CASE, as_served
from jumpflow.embedded import EMBEDDED
from jumpflow.models import checkpoint
from jumpflow.models.denoiser import Denoiser
from jumpflow.models.devices import has_bfloat16, has_int8, matmul_rate
from jumpflow.models.onnx_writer import Graph
from jumpflow.models.runtime import session
from jumpflow.service.served import token_budget
from jumpflow.training.denoising import denoising_loss
from jumpflow.training.fit import mean_bits

PASSES = 10


def operations(denoiser: Denoiser, rows: int, length: int) -> int:
    """The matrix products that a pass really makes, with one wanted position a row."""
    size = denoiser.transformer.size
    keys_and_values, block = 2 * size.width**2, 12 * size.width**2 + 2 * length * size.width
    looked_up = 3 * size.width**2 if denoiser.transformer.runtime else 0  # the first block's projections
    for_each_token = (size.depth - 1) * block + keys_and_values - looked_up
    return 2 * rows * (length * for_each_token + block - keys_and_values + size.width * denoiser.vocab)


def runtime_matmul_rate(size: int = 1024) -> float:
    """In float32 under ONNX Runtime, which on some processors is twice torch's."""
    op, matrix = Graph(), torch.randn(size, size)
    graph = op.serialized(op.product(op.input("x", 2, TensorProto.FLOAT), matrix))
    multiply = partial(session(graph, torch.get_num_threads()).run, None, {"x": matrix.numpy()})
    return 2 * size**3 / min(timed(multiply) for _ in range(5))


@torch.inference_mode()
def share_of_matmul_rate(name: str, denoiser: Denoiser, precision: str, goal: float, rounds: int) -> Figure:
    denoiser, sampler = as_served(denoiser, precision)
    network = denoiser.transformer
    device, dtype, length = network.head.device, getattr(torch, precision), network.max_length
    rows = token_budget(network.cost, device) // length
    tokens = torch.randint(denoiser.vocab, (rows * length,), device=device)
    one_pass = partial(
        sampler.denoise, tokens, np.full(rows, length), np.zeros(rows), np.arange(rows) * length
    )
    one_pass()
    rates, peaks = [], []
    for _ in range(rounds):
        seconds = timed(lambda: [one_pass() for _ in range(PASSES)][-1].cpu())
        rates.append(PASSES * operations(denoiser, rows, length) / seconds)
        by_runtime = runtime_matmul_rate() if network.runtime and precision == "float32" else 0
        peaks.append(max(matmul_rate(device, dtype), by_runtime))
    detail = f"{short(float(np.median(rates)) / 1e9)} of {short(float(np.median(peaks)) / 1e9)} GFLOP/s"
    shares = (100 * np.array(rates) / peaks).tolist()
    what = f"{name}, full batches in {precision}: share of the matrix-multiply rate"
    return Figure(what, shares, "%", at_least=goal, detail=detail)


def efficiency(device: torch.device, rounds: int, texts: list[str]) -> Iterator[Figure]:
    name, case, goal = ("L=1,024", GPU_CASE, 40) if device.type == "cuda" else ("L=128", CASES[1], 70)
    reduced = ["bfloat16"] * has_bfloat16(device) + ["int8"] * (device.type == "cpu" and has_int8())
    for precision in reduced if device.type == "cuda" else ["float32", *reduced]:
        yield share_of_matmul_rate(name, case.denoiser(device), precision, goal, 3 * rounds)

    model = checkpoint.load(EMBEDDED["names"], device)
    data, denoiser = model.tokenizer.encode(texts, model.max_length)[0], model.need_denoiser()
    full = mean_bits(partial(denoising_loss, denoiser), data)
    for precision in reduced:
        narrow = mean_bits(partial(denoising_loss, as_served(denoiser, precision)[0]), data)
        what, detail = f"names: the denoiser's loss added by {precision}", f"{narrow:.4f} against {full:.4f}"
        yield Figure(what, [narrow - full], " bits", at_most=0.01, detail=detail)
