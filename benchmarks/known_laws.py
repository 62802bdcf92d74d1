"""Data whose law is known, and how far a trained model is from it. The tests use these too."""

import math
from collections import Counter

import numpy as np

from jumpflow.models.model import Model
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.models.sampler import Sampler
from jumpflow.training.evaluation import logliks

DRAWS = 20_000
FREE_DIGITS = 3


def forty_strings() -> dict[str, float]:
    """Short ones, of Zipf-like probabilities."""
    rng = np.random.default_rng(0)
    strings: set[str] = set()
    while len(strings) < 40:
        strings.add("".join(rng.choice(list("abcdef"), rng.integers(2, 7))))
    weights = 1 / rng.permutation(np.arange(3, 43))
    return dict(zip(sorted(strings), weights / weights.sum(), strict=True))


def draws_from(law: dict[str, float]) -> list[str]:
    return list(np.random.default_rng(1).choice(list(law), DRAWS, p=list(law.values())))


def check_digits(base: int) -> dict[str, float]:
    """Uniform digits, then their sum and their sum weighted by place, modulo the base."""
    free = np.array(list(np.ndindex((base,) * FREE_DIGITS)))
    checks = np.stack([free.sum(1), free @ np.arange(1, FREE_DIGITS + 1)], 1) % base
    return {"".join(map(str, row)): 1 / len(free) for row in np.hstack([free, checks])}


def flow_excess(model: Model, law: dict[str, float]) -> float:
    """The flow's cross-entropy less the law's entropy, in nats: exact, by summing over the whole law."""
    data, _ = model.tokenizer.encode(list(law), model.max_length)
    scores = logliks(model, model.need_flow(), data)
    return float(sum(p * (math.log(p) - score) for p, score in zip(law.values(), scores, strict=True)))


def sampling_distance(model: Model, law: dict[str, float], count: int = 10_000) -> float:
    """The total variation between 256-step samples and the law."""
    keys, sampler = sample_keys(0, count), Sampler.of(model.need_denoiser())
    samples = sampler.sample(keys, model.lengths.draw(uniforms(keys)), Options(256))
    seen = Counter(model.tokenizer.decode(samples))
    return sum(abs(seen[text] / count - law.get(text, 0)) for text in {*seen, *law}) / 2
