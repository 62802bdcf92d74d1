"""Small models, independent references and a real server, for all the tests."""

import itertools
import math
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import torch
import uvicorn

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.flow import Flow
from jumpflow.models.layers import LAYERS
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.model import Model
from jumpflow.models.schedules import LINEAR
from jumpflow.models.sequences import Sequences
from jumpflow.models.stages import Order, StageNetwork
from jumpflow.models.tokenizer import Tokenizer
from jumpflow.models.transformer import Size
from jumpflow.service.server import configure
from jumpflow.service.service import Service
from jumpflow.service.settings import Settings
from jumpflow.training.counting import count_ngrams

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
TINY = Size(width=16, depth=2, heads=2)
FORWARD, BACKWARD = Order(99), Order(99, reverse=True)


def scrambled(network, seed=0):
    """The network with arbitrary weights, the same every time."""
    generator = torch.Generator().manual_seed(seed)
    for weight in network.parameters():
        weight.data = 0.35 * torch.randn(weight.shape, generator=generator)
    return network.eval().requires_grad_(False)


def random_denoiser(source="mask", vocab=3, max_length=8, schedule=LINEAR, labels=0):
    return scrambled(Denoiser(TINY, vocab, max_length, source, schedule=schedule, labels=labels))


def random_ngrams(vocab):
    data = Sequences(np.random.default_rng(0).integers(vocab, size=3000), np.full(500, 6))
    return scrambled(count_ngrams(data, vocab, TINY.width, torch.device("cpu")))


def random_flow(
    vocab=3, max_length=8, layers=(("shift", FORWARD), ("shift", BACKWARD)), base=FORWARD, labels=0
):
    def network(order, outputs=None):
        return StageNetwork(TINY, vocab, max_length, order, outputs=outputs, labels=labels)

    stack = [LAYERS[kind](network(order, LAYERS[kind].outputs(vocab))) for kind, order in layers]
    flow = scrambled(Flow(network(base), stack))
    flow.base.ngrams = random_ngrams(vocab)
    return flow


def random_model(
    name="toy", letters="abc", max_length=8, source="mask", denoiser=True, flow=True, labels=(), **shape
):
    """`shape` is for `random_flow`."""
    law, shares = LengthLaw.fit(np.arange(1, max_length + 1), max_length), np.arange(1, len(labels) + 1)
    shares = shares / shares.sum()
    if labels:
        law = LengthLaw.mixed(np.random.default_rng(0).dirichlet([3] * max_length, len(labels)), shares)
    return Model(
        Tokenizer(tuple(letters)),
        law,
        random_denoiser(source, len(letters), max_length, labels=len(labels)) if denoiser else None,
        random_flow(len(letters), max_length, labels=len(labels), **shape) if flow else None,
        validation_bits=(1.0, 2.0, 3.0, 4.0),
        labels=tuple(labels),
        label_shares=tuple(shares.tolist()),
        labelled_validation_bits=(0.5, 1.0, 1.5, 2.0) if labels else (),
        name=name,
        revision="0" * 12,
    )


def random_pass(lengths, seed, vocab=3):
    rng, lengths = np.random.default_rng(seed), np.array(lengths)
    wanted = np.flatnonzero(rng.random(lengths.sum()) < rng.random())
    tokens = torch.from_numpy(rng.integers(vocab, size=lengths.sum()))
    return tokens, lengths, 0.99 * rng.random(len(lengths)), wanted if len(wanted) else np.array([0])


def pack(rows):
    return Sequences(np.array([token for row in rows for token in row]), np.array([len(row) for row in rows]))


def unpack(sequences):
    return [tuple(row.tolist()) for row in np.split(sequences.tokens, sequences.starts[1:])]


def all_rows(vocab, length):
    return list(itertools.product(range(vocab), repeat=length))


def total_variation(draws, law):
    counts = Counter(draws)
    return sum(abs(counts[key] / len(draws) - law.get(key, 0)) for key in {*counts, *law}) / 2


def assert_follows(draws, law):
    """Pearson's test, with rare outcomes pooled. A right sampler fails it about once in a million."""
    counts, n = Counter(draws), len(draws)
    assert all(law.get(key, 0) > 0 for key in counts), "an impossible outcome was drawn"
    common = [key for key in law if n * law[key] >= 10]
    cells = [(counts[key], n * law[key]) for key in common]
    cells.append((n - sum(seen for seen, _ in cells), n - sum(expected for _, expected in cells)))
    statistic = sum((seen - expected) ** 2 / max(expected, 5) for seen, expected in cells)
    assert statistic < len(cells) + 5 * math.sqrt(2 * len(cells)) + 12


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_ready(client):
    try:
        return client.get("/ready").status_code == 200
    except httpx.ConnectError:
        return False


def client_for(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)


def service_of(*models, **settings):
    return Service(models or [random_model()], CPU, Settings(**settings))


@contextmanager
def running(service, wait=is_ready):
    """The service on a real socket, in this process, so that a test can reach inside it."""
    port = free_port()
    server = uvicorn.Server(configure(service, "127.0.0.1", port))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with client_for(port) as client:
            wait_until(lambda: server.started and wait(client))
            yield client
    finally:
        server.should_exit = True
        thread.join(30)


def command(*arguments):
    return [sys.executable, "-m", "jumpflow", *map(str, arguments)]


@contextmanager
def serving(arguments, port, **options):
    """A server in a process of its own."""
    with subprocess.Popen(arguments, **options) as process, client_for(port) as client:
        try:
            wait_until(lambda: process.poll() is not None or is_ready(client))
            assert process.poll() is None
            yield client
        finally:
            process.terminate()
