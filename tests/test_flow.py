import numpy as np
import pytest
import torch

from jumpflow.models.flow_sampler import FlowSampler
from jumpflow.models.layout import Layout
from jumpflow.models.randomness import sample_keys
from jumpflow.models.runs import Options, cut_into_runs
from jumpflow.models.runtime import accelerate
from jumpflow.models.stages import Order, StageNetwork
from tests.support import (
    BACKWARD,
    CPU,
    FORWARD,
    TINY,
    all_rows,
    assert_follows,
    pack,
    random_flow,
    random_model,
    random_ngrams,
    scrambled,
    unpack,
)

KINDS = ["shift", "affine", "rank"]
HALVES = [Order(2), Order(2, reverse=True), Order(2, offset=1), Order(2, reverse=True, offset=1)]
STACKS = {"forward": [FORWARD], "backward": [BACKWARD], "both": [FORWARD, BACKWARD], "bipartite": HALVES}
BASES = {"factorized": Order(1), "blocks": Order(3), "autoregressive": FORWARD}


def shaped(vocab, kind, stack, base="autoregressive"):
    return random_flow(vocab, layers=[(kind, order) for order in STACKS[stack]], base=BASES[base])


def to_data(flow, x, lengths):
    """With no cache: each pass makes one more stage of y right, and leaves the earlier ones so."""
    for layer in reversed(flow.layers):
        y = x
        for _ in range(layer.conditioner.order.passes(lengths.max())):
            y = layer.to_data(
                layer.conditioner(y, Layout.packed(lengths, CPU)), x, y, lengths, np.arange(len(x))
            )
        x = y
    return x


def law_of(flow, length):
    rows = all_rows(flow.base.vocab, length)
    return dict(zip(rows, np.exp(flow.score(pack(rows), tokens=300).reshape(-1, length).sum(1)), strict=True))


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("vocab", [2, 5, 6])
def test_the_flow_is_a_bijection_that_inverts_exactly(vocab, kind, stack):
    flow, data = (
        shaped(vocab, kind, stack),
        pack(all_rows(vocab, 7 if vocab == 2 else 3) + all_rows(vocab, 2)),
    )
    y = torch.from_numpy(data.tokens)
    x = flow.to_latent(y, data.lengths)
    assert len(((y - x) % vocab).unique()) > 1, "the layers are trivial"
    assert torch.equal(to_data(flow, x, data.lengths), y)
    assert torch.equal(flow.to_latent(to_data(flow, y, data.lengths), data.lengths), y)


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("stack", ["both", "bipartite"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("vocab", "length"), [(3, 5), (4, 4)])
def test_probabilities_sum_to_one_and_samples_follow_them(vocab, length, kind, stack, base):
    flow = shaped(vocab, kind, stack, base)
    lengths = np.array([length, length, 1] * 2000)
    draws = unpack(FlowSampler(flow).sample(sample_keys(0, len(lengths)), lengths, Options(), 10**5))
    for each in length, 1:
        law = law_of(flow, each)
        assert sum(law.values()) == pytest.approx(1, abs=1e-5)
        assert_follows([row for row in draws if len(row) == each], law)


@pytest.mark.parametrize("vocab", [1, 12, 27])
def test_only_invertible_scales_are_used(vocab):
    flow = shaped(vocab, "affine", "both")
    assert sum(law_of(flow, 2).values()) == pytest.approx(1, abs=1e-5)
    assert len(flow.layers[0].scales) == {1: 1, 12: 4, 27: 18}[vocab]


def test_each_kind_of_layer_is_its_formula():
    def mapping(vocab, kind, logits):
        layer = shaped(vocab, kind, "forward").layers[0]
        return layer.decode(torch.tensor([logits] * vocab).float(), torch.arange(vocab)).tolist()

    assert mapping(2, "shift", [0, 1]) == [0 ^ 1, 1 ^ 1]
    assert mapping(5, "affine", [0, 0, 1, 0, 0, 0, 0, 1, 0]) == [(2 + 3 * x) % 5 for x in range(5)]
    assert mapping(4, "rank", [1, 3, 1, 2]) == [1, 3, 0, 2]


def test_probabilities_of_all_lengths_sum_to_one():
    model = random_model(max_length=5)
    data = pack([row for length in range(1, 6) for row in all_rows(3, length)])
    assert np.exp(model.logliks(data, model.flow.score(data))).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("stages", "offset"), [(1, 0), (2, 0), (2, 1), (3, 0), (7, 0)])
def test_a_prediction_depends_on_earlier_stages_alone(stages, offset, reverse):
    network = scrambled(StageNetwork(TINY, 3, 7, Order(stages, reverse, offset)))
    network.ngrams = random_ngrams(3)
    tokens, layout = torch.zeros(11, dtype=torch.long), Layout.packed(np.array([7, 4]), CPU)
    stage = [((6 - d if reverse else d) + offset) % stages for d in range(7)]
    before = network(tokens, layout)
    for changed in range(7):
        moved = (network(tokens.index_fill(0, torch.tensor(changed), 1), layout) != before).any(-1).tolist()
        is_last = changed == (0 if reverse else 6)  # no slot follows it, so nothing sees it
        assert moved == [stage[d] > stage[changed] and not is_last for d in range(7)] + [False] * 4


@pytest.mark.parametrize(("base", "passes"), [("factorized", 1 + 4 * 2), ("blocks", 3 + 4 * 2)])
@pytest.mark.parametrize("length", [3, 8])
def test_parallel_shapes_sample_in_a_fixed_number_of_passes(base, passes, length):
    sampler, calls = FlowSampler(shaped(3, "shift", "bipartite", base)), 0
    (run,) = cut_into_runs(sample_keys(0, 5), np.full(5, length), Options(), 99)
    while not run.done:
        sampler.advance([run])
        calls += 1
    assert calls == passes == run.passes / 5 == sampler.passes(length)


@pytest.mark.parametrize("stack", ["both", "bipartite"])
def test_a_seed_gives_the_same_samples_alone_and_joining_mid_flight(stack):
    sampler, lengths, runs = FlowSampler(shaped(5, "rank", stack)), np.array([8, 5, 5, 2, 1]), []
    for seed in range(30):
        runs += cut_into_runs(sample_keys(seed, 5), lengths, Options(), 99)
        sampler.advance([run for run in runs if not run.done])
    for seed, run in enumerate(runs[:6]):
        assert run.done
        assert (
            run.tokens.tolist() == sampler.sample(sample_keys(seed, 5), lengths, Options(), 1).tokens.tolist()
        )


def test_a_row_scores_the_same_alone_and_beside_longer_ones():
    flow, rng = random_flow(), np.random.default_rng(0)
    data = pack([rng.integers(3, size=rng.integers(1, 9)) for _ in range(40)])
    assert flow.score(data) == pytest.approx(flow.score(data, tokens=1), abs=1e-4)


@pytest.mark.parametrize("base", BASES)
def test_the_runtime_scores_as_torch_does(base):
    flow = shaped(3, "affine", "bipartite", base)
    data = pack([row for n in (1, 2, 4) for row in all_rows(3, n)])
    expected = flow.score(data)
    accelerate(flow, threads=2)
    assert flow.score(data) == pytest.approx(expected, abs=1e-4)
    assert flow.score(data, tokens=1) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_near_ties_change_the_bijection_neither_with_the_batch_nor_with_the_cache(kind, accelerated):
    flow = shaped(3, kind, "forward")
    (layer,), data = flow.layers, pack(all_rows(3, 4))
    network = layer.conditioner.transformer
    network.head[1:] = network.head[0] + 1e-7 * torch.randn(
        network.head[1:].shape, generator=torch.Generator().manual_seed(0)
    )
    network.head_bias.fill_(8)  # float32 rounds the logits' differences away, on any processor
    if accelerated:
        accelerate(flow, threads=1)
    y = torch.from_numpy(data.tokens)
    x, rounded = layer.to_latent(y, data.lengths), layer.conditioner(y, Layout.packed(data.lengths, CPU))
    assert torch.equal(x, torch.cat([layer.to_latent(row, np.array([4])) for row in y.split(4)]))
    assert not torch.equal(x, layer.encode(rounded, y)), "float32 alone would have done"

    arguments = sample_keys(0, len(data)), data.lengths, Options()
    drawn, latent = (FlowSampler(each).sample(*arguments).tokens for each in (flow, type(flow)(flow.base)))
    assert layer.to_latent(torch.from_numpy(drawn), data.lengths).tolist() == latent.tolist()
