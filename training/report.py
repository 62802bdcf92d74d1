"""What the trainer measures at the end, and keeps in the checkpoint."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.flow import Flow
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.model import Model, bits_per_token, total_bits_per_token
from jumpflow.training.corpus import Corpus
from jumpflow.training.evaluation import evaluate, logliks
from jumpflow.training.sample_quality import (
    FEWEST,
    STEPS,
    affordable_samples,
    diversity,
    enough_steps,
    quality_by_steps,
)


def assemble(
    corpus: Corpus, denoiser: Denoiser | None, flow: Flow | None, report: dict[str, Any], fingerprints: bool
) -> Model:
    law = LengthLaw.fit(corpus.train.lengths, corpus.max_length)
    return Model(corpus.tokenizer, law, denoiser, flow, report=report)


def with_sample_quality(model: Model, corpus: Corpus, operations: float) -> Model:
    """Choose the default steps, and measure the diversity there. Each is left out if it is not affordable."""
    if model.denoiser and (count := affordable_samples(model, 0.8 * operations, STEPS)) >= FEWEST:
        points = quality_by_steps(model, count)
        report = {**model.report, "quality_by_steps": [asdict(point) for point in points]}
        model = replace(model, steps=enough_steps(points), report=report)
    if (count := affordable_samples(model, 0.2 * operations, [model.steps])) >= FEWEST:
        known = model.tokenizer.decode(corpus.train)
        model = replace(model, report={**model.report, **diversity(model, count, known)})
    return model


def with_validation(model: Model, base_alone: Flow | None, corpus: Corpus) -> Model:
    valid = corpus.valid
    report = {"validation": evaluate(model, valid, draws=2), **model.report}
    if not (model.flow and base_alone):
        return replace(model, report=report)
    scores = logliks(model, model.flow, valid)
    unaided = scores if base_alone is model.flow else logliks(model, base_alone, valid)
    report["layers"] = len(model.flow.layers)
    report["layers_earn_bits"] = total_bits_per_token(unaided - scores, valid.lengths) + 0.0  # not −0.0
    bits = np.sort(bits_per_token(scores, valid.lengths)).round(5)
    return replace(model, report=report, validation_bits=tuple(bits.tolist()))
