from dataclasses import replace

import numpy as np
import pytest
import torch

from jumpflow.models.draw import draw
from jumpflow.models.graphs import Bucketed
from jumpflow.models.openings import OpeningBook
from jumpflow.models.plan import expected_passes
from jumpflow.models.randomness import fork, sample_keys, uniforms
from jumpflow.models.runs import Options, cut_into_runs
from jumpflow.models.sampler import Sampler
from jumpflow.models.schedules import SCHEDULES
from jumpflow.service.served import fastest_sampler
from tests.euler import LEVELS, arbitrary_denoiser, confidence_law, euler_law
from tests.support import CPU, all_rows, assert_follows, random_denoiser, unpack

SOURCES = ["mask", "uniform"]


def flat(source):
    return Sampler(lambda tokens, lengths, times, wanted: torch.zeros(len(wanted), 3), source, 3, CPU)


def sample(sampler, lengths, steps, seed=0, tokens=100_000, **options):
    keys = sample_keys(seed, len(lengths))
    return unpack(sampler.sample(keys, np.array(lengths), Options(steps, **options), tokens))


@pytest.mark.parametrize("steps", [1, 2, 3, 7])
@pytest.mark.parametrize(("source", "book_depth"), [("mask", 0), ("mask", 1), ("mask", 2), ("uniform", 0)])
def test_frequencies_match_plain_euler_under_an_arbitrary_denoiser(source, book_depth, steps):
    denoise = arbitrary_denoiser(3, timed=source == "uniform")
    book = OpeningBook(denoise, 3, 3, book_depth, CPU) if book_depth else None
    draws = sample(Sampler(denoise, source, 3, CPU, book), [3, 2] * 40_000, steps)
    assert_follows(draws[::2], euler_law(denoise, source, 3, 3, steps))
    assert_follows(draws[1::2], euler_law(denoise, source, 3, 2, steps))


@pytest.mark.parametrize(("steps", "corrector"), [(5, 0), (1, 3), (5, 0.8), (6, 40)])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("source", SOURCES)
def test_frequencies_match_plain_euler_for_any_schedule_and_corrector(source, schedule, steps, corrector):
    denoise = arbitrary_denoiser(2, timed=source == "uniform")
    book = OpeningBook(denoise, 2, 3, 2, CPU) if source == "mask" else None
    sampler = Sampler(denoise, source, 2, CPU, book, SCHEDULES[schedule])
    draws = sample(sampler, [3] * 40_000, steps, corrector=corrector)
    assert_follows(draws, euler_law(denoise, source, 2, 3, steps, schedule=schedule, corrector=corrector))


@pytest.mark.parametrize("corrector", [0, 2, 50])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("source", SOURCES)
def test_the_corrector_keeps_the_paths_marginals(source, schedule, corrector):
    """With one clean token, 0, the share of rows that show it must be the path's at every step."""
    level, steps = LEVELS[schedule], 8
    forth, back = SCHEDULES[schedule].jump_chances(steps, corrector)
    shown = by_chance = 0 if source == "mask" else 1 / 3
    for step in range(steps):
        shown = forth[step] + back[step] * by_chance + (1 - forth[step] - back[step]) * shown
        clean = level((step + 1) / steps)
        assert shown == pytest.approx(clean + (1 - clean) * by_chance)
    assert (forth + back <= 1 + 1e-12).all() and back.any() == bool(corrector)


def test_steps_that_only_go_back_to_noise_take_no_pass():
    """One token is drawn once more than it is sent back, and goes back about c/2 times."""
    (run,) = cut_into_runs(sample_keys(0, 4000), np.full(4000, 1), Options(2000, corrector=6), 10**6)
    while not run.done:
        flat("mask").advance([run])
    assert run.passes / 4000 == pytest.approx(1 + 6 / 2, rel=0.03)


@pytest.mark.parametrize(("steps", "corrector"), [(1, 0), (2, 0), (5, 0), (5, 1.5)])
def test_confidence_order_reveals_the_surest_positions_first(steps, corrector):
    denoise = arbitrary_denoiser(2, timed=False)
    sampler = Sampler(denoise, "mask", 2, CPU, OpeningBook(denoise, 2, 4, 2, CPU))
    draws = sample(sampler, [4] * 30_000, steps, corrector=corrector, by_confidence=True)
    assert_follows(draws, confidence_law(denoise, 2, 4, steps, corrector))
    if steps > 1:
        with pytest.raises(AssertionError):
            assert_follows(draws, euler_law(denoise, "mask", 2, 4, steps, corrector=corrector))


def test_runs_of_any_options_share_a_pass_unchanged():
    sampler, lengths = Sampler.of(random_denoiser()), np.arange(8, 0, -1)
    mixed = [
        Options(steps, corrector=corrector, by_confidence=confident)
        for steps in (3, 20)
        for corrector in (0, 1, 4)
        for confident in (False, True)
    ]
    runs = [next(cut_into_runs(sample_keys(0, 8), lengths, options, 99)) for options in mixed]
    while running := [run for run in runs if not run.done]:
        sampler.advance(running)
    alone = [sampler.sample(sample_keys(0, 8), lengths, options, 1).tokens.tolist() for options in mixed]
    assert [run.tokens.tolist() for run in runs] == alone


@pytest.mark.parametrize("source", SOURCES)
def test_the_enumeration_tells_neighbouring_step_counts_apart(source):
    denoise = arbitrary_denoiser(3, timed=source == "uniform")
    draws = sample(Sampler(denoise, source, 3, CPU), [3] * 40_000, steps=3)
    with pytest.raises(AssertionError):
        assert_follows(draws, euler_law(denoise, source, 3, 3, steps=4))


@pytest.mark.parametrize("bucketed", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_frequencies_match_plain_euler_on_the_served_path(source, bucketed):
    denoiser = random_denoiser(source)
    sampler = Sampler.of(denoiser, Bucketed(denoiser))
    if not bucketed:
        sampler = fastest_sampler(random_denoiser(source), "float32", threads=2)
    draws = sample(sampler, [3] * 20_000, steps=4, tokens=3000, temperature=0.8)
    assert_follows(draws, euler_law(denoiser.packed, source, 3, 3, 4, temperature=0.8))


@pytest.mark.parametrize("source", SOURCES)
def test_a_seed_gives_the_same_samples_alone_in_a_crowd_and_joining_mid_flight(source):
    sampler = Sampler.of(random_denoiser(source))
    lengths = np.tile(np.arange(1, 9), 8)
    alone = sample(sampler, lengths, steps=16, seed=5, tokens=1)
    assert sample(sampler, lengths, steps=16, seed=5) == alone
    assert sample(sampler, lengths[:9], steps=16, seed=5) == alone[:9]
    assert sample(sampler, lengths, steps=16, seed=6) != alone

    crowd = list(cut_into_runs(sample_keys(1, 64), lengths, Options(300, 0.5, 0.7), 40))
    sampler.advance(crowd)
    (late,) = cut_into_runs(sample_keys(5, 64), lengths, Options(16), 1000)
    while not late.done:
        sampler.advance([*crowd[:3], late, *crowd[3:]])
    assert late.tokens.tolist() == [token for row in late.rows for token in alone[row]]


def test_the_opening_book_changes_no_sample_and_saves_two_passes():
    denoiser, calls = random_denoiser(), []
    sampler = Sampler.of(denoiser, lambda *arguments: calls.append(1) or denoiser.packed(*arguments))
    assert sample(sampler, [6] * 200, steps=9) == sample(replace(sampler, book=None), [6] * 200, steps=9)
    calls.clear()
    sample(sampler, [6] * 200, steps=4096)
    assert len(calls) == 4


@pytest.mark.parametrize("steps", [1, 2, 49, 16_384])
@pytest.mark.parametrize("source", SOURCES)
def test_any_number_of_steps_ends_clean_even_for_a_flat_model(source, steps):
    for temperature in 0, 1:
        assert {
            token for row in sample(flat(source), [1, 5, 8], steps, temperature=temperature) for token in row
        } <= {0, 1, 2}


@pytest.mark.parametrize(("length", "steps"), [(6, 128), (128, 16), (128, 128), (128, 1024)])
@pytest.mark.parametrize("source", SOURCES)
def test_passes_are_the_steps_in_which_something_jumps(source, length, steps):
    jump_chances = np.full(steps, 1 / steps) if source == "mask" else 1 / np.arange(1, steps + 1)
    truth = (1 - (1 - jump_chances) ** length).sum()
    (run,) = cut_into_runs(sample_keys(0, 100), np.full(100, length), Options(steps), 10**6)
    while not run.done:
        flat(source).advance([run])
    assert run.passes / 100 == pytest.approx(truth, rel=0.04)
    assert expected_passes(length, steps, source) == pytest.approx(truth, rel=0.4)


def test_random_numbers_of_neighbouring_seeds_samples_and_positions_are_independent():
    def thirds(keys):
        return (3 * uniforms(keys)).astype(int).tolist()

    keys = sample_keys(0, 30_000)
    others = [sample_keys(1, 30_000), np.roll(keys, 1), fork(keys, np.zeros(1, int))]
    draws = list(zip(*map(thirds, [keys, *others]), strict=True))
    assert_follows(draws, dict.fromkeys(all_rows(3, 4), 1 / 81))


def drawn(probabilities, numbers, temperature=1.0, top_p=1.0):
    numbers = np.array(numbers, float)
    logits = torch.tensor(probabilities).log().expand(len(numbers), -1)
    return draw(logits, numbers, np.full(len(numbers), temperature), np.full(len(numbers), top_p)).tolist()


def test_rare_tokens_keep_their_share_of_the_unit_interval():
    middles = 1 - 1e-10 * (np.arange(1000)[::-1] + 0.5)
    assert drawn([1.0] + [1e-10] * 1000, middles) == list(range(1, 1001))


def test_impossible_tokens_are_not_drawn_at_either_end():
    assert drawn([0, 0.3, 0.7, 0], [0, 1 - 2**-53]) == [1, 2]


@pytest.mark.parametrize(
    ("temperature", "top_p", "law"),
    [
        (0, 1, [0, 1, 0]),
        (1e-300, 1, [0, 1, 0]),
        (0.5, 1, [4 / 38, 25 / 38, 9 / 38]),
        (1, 0.7, [0, 5 / 8, 3 / 8]),
        (1, 1e-9, [0, 1, 0]),
    ],
)
def test_temperature_and_top_p(temperature, top_p, law):
    tokens = drawn([0.2, 0.5, 0.3], (np.arange(1000) + 0.5) / 1000, temperature, top_p)
    assert np.bincount(tokens, minlength=3) / 1000 == pytest.approx(law, abs=0.002)
