"""A request for samples: validate, tokenize, plan, queue, step, detokenize, reply."""

from collections.abc import Callable

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.models.randomness import sample_keys, uniforms
from jumpflow.models.runs import Options
from jumpflow.schemas import SampleReply, SampleRequest, Step
from jumpflow.service import replies
from jumpflow.service.checks import aside_if_large, check_limit, given_or_random, refuse_unused
from jumpflow.service.scoring import terms_of
from jumpflow.service.ticket import Ticket


def sampling_options(model: Model, request: SampleRequest) -> Options:
    by_confidence = request.order == "confidence"
    if request.loglik or request.method == "flow":
        model.need_flow()
    if request.method == "flow":
        refuse_unused(request, "flow", "steps", "corrector", "order")
    elif model.need_denoiser().source != "mask" and by_confidence:
        raise InputError(
            "invalid_request", f'order: "confidence" needs the mask source, unlike {model.name!r}'
        )
    steps = request.steps or model.steps
    return Options(steps, request.temperature, request.top_p, request.corrector, by_confidence)


async def sample(
    ticket: Ticket, request: SampleRequest, watch: Callable[[Callable[[], Step]], None] | None = None
) -> SampleReply:
    served = ticket.served
    model = served.model
    options, by_euler = sampling_options(model, request), request.method == "dfm"
    check_limit("n", request.n, ticket.limits.max_samples)
    check_limit("steps", options.steps * by_euler, ticket.limits.max_steps)
    check_limit("length", request.length or 1, model.max_length)
    seed = given_or_random(request.seed)
    keys = sample_keys(seed, request.n)
    lengths = np.full(request.n, request.length) if request.length else model.lengths.draw(uniforms(keys))
    tokens = int(lengths.sum())
    check_limit("n times length", tokens, ticket.limits.max_tokens, "too_large")

    job, drawn = served.sample_job(request.method, keys, lengths, options)
    ticket.admit(job.tokens * job.lane.token_cost)
    await ticket.run(job)
    ticket.metrics.tokens.labels(model.name, job.lane.kind).inc(tokens)
    if by_euler:
        ticket.metrics.passes.labels(model.name).inc(drawn.passes)
        ticket.metrics.passes_skipped.labels(model.name).inc(request.n * options.steps - drawn.passes)
    if drawn.samples.tokens.max() >= len(model.tokenizer):
        raise FloatingPointError(f"model {model.name!r} gave logits that are not finite")
    terms = await terms_of(ticket, drawn.samples) if request.loglik else None
    return {
        "model": model.name,
        "revision": model.revision,
        "seed": seed,
        "steps": options.steps if by_euler else None,
        "samples": await aside_if_large(tokens, lambda: replies.samples(model, drawn.samples, terms)),
        "usage": {"tokens": tokens, "passes": drawn.passes},
    }
