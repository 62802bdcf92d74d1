"""From the engine's numbers to the replies' items."""

import math
from collections.abc import Callable

import numpy as np

from jumpflow.models.bound import Estimate
from jumpflow.models.errors import InputError
from jumpflow.models.model import Model, bits_per_token
from jumpflow.models.runs import Run
from jumpflow.models.sequences import Floats, Ints, Sequences, starts_of
from jumpflow.schemas import Sample, Score, Step


def samples(model: Model, drawn: Sequences, terms: Floats | None) -> list[Sample]:
    texts = zip(model.tokenizer.decode(drawn), drawn.lengths.tolist(), strict=True)
    items: list[Sample] = [{"text": text, "length": length} for text, length in texts]
    if terms is not None:
        for item, loglik in zip(items, model.logliks(drawn, terms).tolist(), strict=True):
            item["loglik"] = loglik if math.isfinite(loglik) else None
    return items


def drafts(model: Model, run: Run, read: Callable[[], Ints]) -> Step:
    rows = zip(run.rows.tolist(), np.split(read(), starts_of(run.lengths)[1:]), strict=True)
    return {
        "drafts": [{"index": index, "tokens": model.tokenizer.spell(row.tolist())} for index, row in rows]
    }


def unscored(code: str, message: str) -> Score:
    return {"loglik": None, "error": {"code": code, "message": message}}


OVERFLOW = unscored("not_finite", "the model overflows on this sequence")


def scores(
    model: Model, data: Sequences, terms: Floats, errors: dict[int, InputError], per_token: bool
) -> tuple[list[Score], Floats]:
    """A result for each text of the request, in its order; and the percentiles of those that have one."""
    logliks = model.logliks(data, terms)
    bits = bits_per_token(logliks, data.lengths)
    percentiles = model.percentiles(bits, data.labels is not None).round(2)
    columns = (column.tolist() for column in (logliks, data.lengths, bits, percentiles))
    items: list[Score] = [
        {"loglik": loglik, "length": length, "bits_per_token": bits, "percentile": percentile}
        if math.isfinite(loglik)
        else OVERFLOW
        for loglik, length, bits, percentile in zip(*columns, strict=True)
    ]
    if per_token:
        add_terms(items, model, data, terms)
    return among(items, errors), percentiles[np.isfinite(logliks)]


def bounds(model: Model, estimate: Estimate, errors: dict[int, InputError]) -> list[Score]:
    lengths = estimate.data.lengths
    logliks = estimate.means + model.lengths.log_prob(lengths, estimate.data.labels)
    columns = logliks, lengths, bits_per_token(logliks, lengths), estimate.standard_errors
    items: list[Score] = [
        {"loglik": loglik, "length": length, "bits_per_token": bits, "stderr": stderr}
        if math.isfinite(loglik)
        else OVERFLOW
        for loglik, length, bits, stderr in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return among(items, errors)


def among(items: list[Score], errors: dict[int, InputError]) -> list[Score]:
    """The scores, with the errors back in their places."""
    scored = iter(items)
    return [
        unscored(errors[index].code, errors[index].message) if index in errors else next(scored)
        for index in range(len(items) + len(errors))
    ]


def add_terms(items: list[Score], model: Model, data: Sequences, terms: Floats) -> None:
    kind = "latent" if model.need_flow().layers else "conditional"
    of_lengths = model.lengths.log_prob(data.lengths, data.labels).tolist()
    for item, tokens, start, of_length in zip(
        items, model.tokenizer.split(data), data.starts, of_lengths, strict=True
    ):
        if item["loglik"] is not None:
            own = terms[start : start + len(tokens)].tolist()
            item.update(
                {"tokens": tokens, "token_logliks": own, "length_loglik": of_length, "token_terms": kind}
            )
