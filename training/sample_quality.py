"""How good a model's samples are, and how many Euler steps they need."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from jumpflow.models.bound import Estimate
from jumpflow.models.flow_sampler import FlowSampler
from jumpflow.models.lengths import draw_with_labels
from jumpflow.models.model import Model, total_bits_per_token
from jumpflow.models.plan import expected_passes
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from jumpflow.models.sequences import Floats, Sequences

STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
TOLERANCE = 0.01  # bits per token
FEWEST, MOST = 16, 2000  # samples


@dataclass(frozen=True)
class Point:
    """The samples of one step count, as judged by the flow or, where there is none, by the bound."""

    steps: int
    bits_per_token: float
    stderr: float


def draw_samples(model: Model, count: int, steps: int) -> Sequences:
    """From the denoiser if there is one. The seed is fixed, so step counts differ by less noise."""
    keys = sample_keys(0, count)
    sampler = Sampler.of(model.denoiser) if model.denoiser else FlowSampler(model.need_flow())
    law = model.labels_and_lengths if model.labels else model.lengths.probabilities[None]
    labels, lengths = draw_with_labels(law, uniforms(keys))
    return sampler.sample(keys, lengths, Options(steps), labels=labels if model.labels else None)


def affordable_samples(model: Model, operations: float, steps: Sequence[int]) -> int:
    """How many can be drawn at each of these step counts."""
    lengths, denoiser = model.lengths.draw(np.linspace(0.05, 0.95, 10)).tolist(), model.denoiser
    if denoiser:
        passes = [length * expected_passes(length, n, denoiser.source) for length in lengths for n in steps]
        multiplications = sum(passes) * denoiser.transformer.cost
    else:
        multiplications = sum(lengths) * model.need_flow().cost
    return min(MOST, int(operations * len(lengths) / (2 * multiplications)))


def judged(model: Model, samples: Sequences) -> Floats:
    if model.flow:
        return model.logliks(samples, model.flow.score(samples))
    bounds = Estimate(samples, 8, seed=0).make(Sampler.of(model.need_denoiser()), model.steps).means
    return bounds + model.lengths.log_prob(samples.lengths, samples.labels)


def quality_by_steps(model: Model, count: int) -> list[Point]:
    model.need_denoiser()
    points = []
    for steps in STEPS:
        logliks = judged(model, samples := draw_samples(model, count, steps))
        bits, tokens = total_bits_per_token(logliks, samples.lengths), samples.lengths + 1
        residuals = -logliks / math.log(2) - bits * tokens
        points.append(Point(steps, bits, float(np.linalg.norm(residuals) / tokens.sum())))
    return points


def enough_steps(points: Sequence[Point]) -> int:
    """The fewest steps past which quality stops changing. Noise errs towards more, which is the safe side."""
    far = [abs(point.bits_per_token - points[-1].bits_per_token) > TOLERANCE for point in points]
    return next(point.steps for index, point in enumerate(points) if not any(far[index:]))


def distinct_samples(model: Model, count: int) -> set[str]:
    return set(model.tokenizer.decode(draw_samples(model, count, model.steps)))


def diversity(model: Model, count: int, known: Collection[str] | None) -> dict[str, float | None]:
    """The share of the samples that are distinct, and the share of those that are not `known`."""
    distinct = distinct_samples(model, count)
    novelty = None if known is None else len(distinct.difference(known)) / len(distinct)
    return {"samples": count, "uniqueness": len(distinct) / count, "novelty": novelty}
