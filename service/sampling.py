"""A request for samples: validate, tokenize, plan, queue, step, detokenize, reply."""

from collections.abc import Callable
from functools import partial

from jumpflow.models.randomness import Keys, sample_keys
from jumpflow.models.runs import Run
from jumpflow.models.sequences import Ints
from jumpflow.schemas import SampleReply, SampleRequest, Step
from jumpflow.service import replies
from jumpflow.service.checks import aside_if_large, check_limit, text_work
from jumpflow.service.jobs import Drawn
from jumpflow.service.order import Order, resolve
from jumpflow.service.scoring import labelled, scoring_cost, terms_of
from jumpflow.service.shapes import Shapes
from jumpflow.service.sieve import Sieve
from jumpflow.service.ticket import Ticket

# Called on the engine's thread after each pass, with a way to make the event later.
Watch = Callable[[Callable[[], Step]], None]


async def sample(ticket: Ticket, request: SampleRequest, watch: Watch | None = None) -> SampleReply:
    model = ticket.served.model
    given = len(request.prefix or "") + len(request.suffix or "") + len(request.template or "")
    work = text_work(model.tokenizer, given + len(request.exclude))
    order = await aside_if_large(work, lambda: resolve(model, request, ticket.limits))
    shapes, sieve, label = Shapes(ticket, order), Sieve(model, request), model.label_index(request.label)
    keys = sample_keys(order.seed, request.n)
    lengths, labels = shapes.draw(keys)
    tokens = checked_size(ticket, lengths)
    each = ticket.served.sampling_tokens(order.method, tokens / request.n, order.options)
    drawing = sieve.most_tries * each * ticket.served.sampling_lane(order.method).token_cost
    ticket.admit(shapes.cost() + drawing + (scoring_cost(ticket, tokens, label) if request.loglik else 0))

    if shapes.needs_network:
        await shapes.condition()
        lengths, labels = shapes.draw(keys)
        checked_size(ticket, lengths)
    passes = 0
    while True:
        drawn = await draw(ticket, order, keys, lengths, labels, watch)
        passes += drawn.passes
        work = text_work(model.tokenizer, len(drawn.samples.tokens)) if sieve.tests else 0
        await aside_if_large(work, partial(sieve.add, drawn.samples))
        if not sieve.missing:
            break
        keys = sample_keys(order.seed, sieve.next_round(), first=sieve.tries)
        lengths, labels = shapes.draw(keys)

    samples = labelled(sieve.kept(), label)
    terms, tokens = await terms_of(ticket, samples) if request.loglik else None, len(samples.tokens)
    return {
        "model": model.name,
        "revision": model.revision,
        "seed": order.seed,
        "steps": order.options.steps if order.method == "dfm" else None,
        "samples": await aside_if_large(tokens, lambda: replies.samples(model, samples, terms)),
        "usage": {"tokens": tokens, "passes": passes},
    }


def checked_size(ticket: Ticket, lengths: Ints) -> int:
    check_limit("n times length", tokens := int(lengths.sum()), ticket.limits.max_tokens, "too_large")
    return tokens


async def draw(
    ticket: Ticket, order: Order, keys: Keys, lengths: Ints, labels: Ints | None, watch: Watch | None
) -> Drawn:
    served, metrics, by_euler = ticket.served, ticket.metrics, order.method == "dfm"
    model, sampler = served.model, served.sampler if by_euler else served.flow_sampler

    def show(run: Run) -> None:
        assert watch
        watch(partial(replies.drafts, model, run, sampler.draft(run)))

    job, drawn = served.sample_job(order.method, keys, lengths, labels, order.options, watch and show)
    await ticket.run(job)
    metrics.tokens.labels(model.name, job.lane.kind).inc(len(drawn.samples.tokens))
    if by_euler:
        metrics.passes.labels(model.name).inc(drawn.passes)
        metrics.passes_skipped.labels(model.name).inc(len(keys) * order.options.steps - drawn.passes)
    if drawn.samples.tokens.max() >= len(model.tokenizer):
        raise FloatingPointError(f"model {model.name!r} gave logits that are not finite")
    return drawn
