"""A request for likelihoods."""

from jumpflow.models.bound import Estimate
from jumpflow.models.errors import InputError
from jumpflow.models.sequences import Floats, Sequences
from jumpflow.schemas import LoglikReply, LoglikRequest
from jumpflow.service import replies
from jumpflow.service.checks import aside_if_large, check_limit, given_or_random, refuse_unused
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
    data, errors = await aside_if_large(size, lambda: model.tokenizer.encode(texts, model.max_length))
    if request.method == "elbo":
        return await bound(ticket, request, data, errors)
    ticket.admit(len(data.tokens) * served.scoring.token_cost)
    terms = await terms_of(ticket, data)
    results = await aside_if_large(
        size, lambda: replies.scores(model, data, terms, errors, request.per_token)
    )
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


async def terms_of(ticket: Ticket, data: Sequences) -> Floats:
    served = ticket.served
    job, terms = served.score_job(data)
    await ticket.run(job)
    ticket.metrics.tokens.labels(served.model.name, "loglik").inc(len(terms))
    return terms
