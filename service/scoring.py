"""A request for likelihoods."""

from dataclasses import replace

import numpy as np

from jumpflow.models.bound import Estimate
from jumpflow.models.errors import InputError
from jumpflow.models.mixture import under_each_label
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.schemas import LoglikReply, LoglikRequest
from jumpflow.service import replies
from jumpflow.service.checks import aside_if_large, check_limit, given_or_random, refuse_unused, text_work
from jumpflow.service.ticket import Ticket

DRAWS = 64


async def loglik(ticket: Ticket, request: LoglikRequest) -> LoglikReply:
    served, texts = ticket.served, request.sequences
    model = served.model
    if request.method == "elbo":
        model.need_denoiser()
        refuse_unused(request, "elbo", "per_token")
    else:
        model.need_flow()
        refuse_unused(request, "flow", "draws", "seed")
    check_limit("sequences (their number)", len(texts), ticket.limits.max_sequences, "too_large")
    size = sum(map(len, texts))
    check_limit("sequences (their total length)", size, ticket.limits.max_tokens, "too_large")
    label = model.label_index(request.label)
    data, errors = await aside_if_large(
        text_work(model.tokenizer, size), lambda: model.tokenizer.encode(texts, model.max_length)
    )
    data = labelled(data, label)
    if request.method == "elbo":
        return await bound(ticket, request, data, errors)
    ticket.admit(scoring_cost(ticket, len(data.tokens), label))
    terms = await terms_of(ticket, data)
    results, percentiles = await aside_if_large(
        size + len(texts), lambda: replies.scores(model, data, terms, errors, request.per_token)
    )
    ticket.metrics.count_percentiles(model.name, percentiles)
    return {"model": model.name, "revision": model.revision, "exact": True, "results": results}


async def bound(
    ticket: Ticket, request: LoglikRequest, data: Sequences, errors: dict[int, InputError]
) -> LoglikReply:
    served = ticket.served
    model, draws, seed = served.model, request.draws or DRAWS, given_or_random(request.seed)
    check_limit("draws", draws, ticket.limits.max_draws)
    check_limit(
        "draws times the total length", draws * len(data.tokens), ticket.limits.max_tokens, "too_large"
    )
    ticket.admit(draws * len(data.tokens) * served.bounding.token_cost)
    estimate = Estimate(data, draws, seed)
    await ticket.run(served.bound_job(estimate))
    ticket.metrics.tokens.labels(model.name, "elbo").inc(len(data.tokens))
    return {
        "model": model.name,
        "revision": model.revision,
        "exact": False,
        "seed": seed,
        "draws": draws,
        "steps": model.steps if served.sampler.source == "uniform" else None,
        "results": await aside_if_large(len(data.tokens), lambda: replies.bounds(model, estimate, errors)),
    }


def labelled(data: Sequences, label: int | None) -> Sequences:
    return data if label is None else replace(data, labels=np.full(len(data), label))


def scoring_cost(ticket: Ticket, tokens: int, label: int | None) -> float:
    if label is None and (labels := len(ticket.served.model.labels)):
        tokens *= labels
        field = "the total length times the model's labels (give a label, or send less)"
        check_limit(field, tokens, ticket.limits.max_tokens, "too_large")
    return tokens * ticket.served.scoring.token_cost


async def terms_of(ticket: Ticket, data: Sequences) -> Floats:
    model = ticket.served.model
    summed = model.sums_labels(data)
    job, terms = ticket.served.score_job(under_each_label(data, len(model.labels)) if summed else data)
    await ticket.run(job)
    ticket.metrics.tokens.labels(model.name, "loglik").inc(len(data.tokens))
    return await aside_if_large(len(terms), lambda: model.mix(data, terms)) if summed else terms
