"""What the trainer measures at the end, and keeps in the checkpoint."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jumpflow.models.denoiser import Denoiser
from jumpflow.models.fingerprints import all_fingerprints, among, fingerprints_of
from jumpflow.models.flow import Flow
from jumpflow.models.lengths import LengthLaw
from jumpflow.models.model import Model, bits_per_token, total_bits_per_token
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.training.corpus import Corpus
from jumpflow.training.evaluation import evaluate, logliks
from jumpflow.training.sample_quality import (
    FEWEST,
    STEPS,
    affordable_samples,
    distinct_samples,
    enough_steps,
    quality_by_steps,
)


def assemble(corpus: Corpus, denoiser: Denoiser | None, flow: Flow | None, report: dict[str, Any]) -> Model:
    lengths, labels = corpus.train.lengths, corpus.train.labels
    model = Model(corpus.tokenizer, LengthLaw.fit(lengths, corpus.max_length), denoiser, flow, report=report)
    if labels is None:
        return model
    shares = np.bincount(labels) / len(labels)
    laws = [LengthLaw.fit(lengths[labels == label], corpus.max_length) for label in range(len(shares))]
    law = LengthLaw.mixed(np.stack([each.probabilities for each in laws]), shares)
    return replace(model, lengths=law, labels=corpus.labels, label_shares=tuple(shares.tolist()))


def novelty(model: Model, corpus: Corpus, texts: set[str]) -> float:
    """By fingerprints, since the training data as text might not fit in memory."""
    samples, _ = model.tokenizer.encode(list(texts), model.max_length)
    return 1 - int(among(all_fingerprints([corpus.train]), fingerprints_of(samples)).sum()) / len(texts)


def with_sample_quality(model: Model, corpus: Corpus, operations: float) -> Model:
    """Choose the default steps, and measure the diversity there. Each is left out if it is not affordable."""
    if model.denoiser and (count := affordable_samples(model, 0.8 * operations, STEPS)) >= FEWEST:
        points = quality_by_steps(model, count)
        report = {**model.report, "quality_by_steps": [asdict(point) for point in points]}
        model = replace(model, steps=enough_steps(points), report=report)
    if (count := affordable_samples(model, 0.2 * operations, [model.steps])) >= FEWEST:
        distinct = distinct_samples(model, count)
        figures = {"samples": count, "uniqueness": len(distinct) / count}
        model = replace(
            model, report={**model.report, **figures, "novelty": novelty(model, corpus, distinct)}
        )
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
    model = replace(model, report=report, validation_bits=ascending_bits(scores, valid))
    if not model.labels:
        return model
    # Summing over labels takes a pass for each, so fewer rows are scored where there are many.
    some = valid.take(np.arange(min(len(valid), max(100, 4 * len(valid) // len(model.labels)))))
    unlabelled = replace(some, labels=None)
    summed = ascending_bits(logliks(model, model.need_flow(), unlabelled), unlabelled)
    return replace(model, validation_bits=summed, labelled_validation_bits=model.validation_bits)


def ascending_bits(scores: Floats, data: Sequences) -> tuple[float, ...]:
    return tuple(np.sort(bits_per_token(scores, data.lengths)).round(5).tolist())
